package rules

import (
	"fmt"
	"regexp"
	"strings"
)

// Table is a table's name as a rule gives it. Without a schema it stands for that name in every schema.
type Table struct{ schema, name identifier }

// identifier matches in any letter case unless it was written in double quotes.
type identifier struct {
	text   string
	quoted bool
}

const identifierSyntax = `("(?:[^"]|"")+"|[^."]+)`

var tableSyntax = regexp.MustCompile(`^(?:` + identifierSyntax + `\.)?` + identifierSyntax + `$`)

// ParseTable reads name or schema.name.
func ParseTable(text string) (Table, error) {
	parts := tableSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Table{}, fmt.Errorf("%q is not of the form table or schema.table", text)
	}
	return Table{parseIdentifier(parts[1]), parseIdentifier(parts[2])}, nil
}

func parseIdentifier(text string) identifier {
	if strings.HasPrefix(text, `"`) {
		return identifier{strings.ReplaceAll(text[1:len(text)-1], `""`, `"`), true}
	}
	return identifier{text: text}
}

// Matches reports whether t names the relation that the catalog spells so.
func (t Table) Matches(schema, name string) bool {
	return t.name.matches(name) && (t.schema.text == "" || t.schema.matches(schema))
}

func (id identifier) matches(name string) bool {
	return id.text == name || !id.quoted && strings.EqualFold(id.text, name)
}
