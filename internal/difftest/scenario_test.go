package difftest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// scenario is one parsed file.
type scenario struct {
	setup  []string
	config string
	// only has the conditions that a run must meet.
	only []string
	// logins has the declared connections. Any other name is the superuser's, through pgmemo.
	logins map[string]login
	steps  []step
}

type login struct {
	// direct connections go straight to Postgres.
	direct     bool
	parameters map[string]string
}

type step struct {
	line       int
	text       string
	connection string
	actions    []action
	expect     expectation
}

type expectation struct {
	// outcomes has one element for each read of the step. If empty, they are not checked.
	outcomes []string
	// errors has the SQLSTATE of each error that Postgres gives.
	errors []string
	// cached repeats the step until it hits, and eventually until its replies are right.
	cached, eventually bool
}

var (
	directive = regexp.MustCompile(`(?s)^(connect )?(\w+)([:>])\s*(.*)$`)
	roleName  = regexp.MustCompile(`@(\w+)`)
)

// parseScenario reads a file for a run in the given database. Roles belong to
// the whole server, so @name stands for a name that only this run uses.
func parseScenario(file, database string) (*scenario, error) {
	file = roleName.ReplaceAllString(strings.ReplaceAll(file, "@db", database), database+"_$1")
	s := &scenario{logins: map[string]login{}}
	lines := strings.Split(file, "\n")
	for i := 0; i < len(lines); i++ {
		first, text := i+1, lines[i]
		if text == "" || text[0] == '#' {
			continue
		}
		for ; i+1 < len(lines) && strings.HasPrefix(lines[i+1], " "); i++ {
			text += "\n" + lines[i+1]
		}
		if err := s.add(first, text); err != nil {
			return nil, fmt.Errorf("line %d: %w", first, err)
		}
	}
	return s, nil
}

func (s *scenario) add(line int, text string) error {
	m := directive.FindStringSubmatch(text)
	if m == nil {
		return fmt.Errorf("%q is neither a step nor a directive", text)
	}
	declares, name, raw, body := m[1] != "", m[2], m[3] == ">", m[4]
	switch {
	case declares:
		words, err := splitWords(body)
		s.logins[name] = parseLogin(words)
		return err
	case name == "setup":
		s.setup = append(s.setup, body)
	case name == "config":
		s.config += body + "\n"
	case name == "only":
		s.only = append(s.only, strings.Fields(body)...)
	default:
		st := step{line: line, text: text, connection: name}
		var err error
		if i := strings.LastIndex(body, " => "); i >= 0 {
			if st.expect, err = parseExpectation(body[i+len(" => "):]); err != nil {
				return err
			}
			body = strings.TrimSpace(body[:i])
		}
		if !raw {
			body = fmt.Sprintf("Q %q", body)
		}
		st.actions, err = parseActions(body)
		s.steps = append(s.steps, st)
		return err
	}
	return nil
}

func parseLogin(words []word) login {
	l := login{parameters: map[string]string{}}
	for _, w := range words {
		if name, value, ok := strings.Cut(w.text, "="); ok {
			l.parameters[name] = value
		}
		l.direct = l.direct || w.text == "direct"
	}
	return l
}

func parseExpectation(text string) (e expectation, err error) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		outcome, _, _ := strings.Cut(item, ":")
		switch code, isError := strings.CutPrefix(item, "error "); {
		case isError:
			e.errors = append(e.errors, code)
		case item == "cached":
			e.cached = true
		case item == "eventually":
			e.eventually = true
		case slices.Contains([]string{"hit", "empty_hit", "miss", "bypass"}, outcome):
			e.outcomes = append(e.outcomes, item)
		default:
			return e, fmt.Errorf("unknown expectation %q", item)
		}
	}
	slices.Sort(e.outcomes)
	return e, nil
}
