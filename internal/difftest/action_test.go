package difftest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgproto3/v2"
)

// action is one thing that a client does in a step. Exactly one field is set.
type action struct {
	send pgproto3.FrontendMessage
	// until reads replies up to one of this type.
	until byte
	// later leaves the replies for a later step.
	later  bool
	cancel bool
}

type word struct {
	text   string
	quoted bool
}

var wordPattern = regexp.MustCompile(`"(\\.|[^"\\])*"|\S+`)

func splitWords(text string) (words []word, err error) {
	for _, text := range wordPattern.FindAllString(text, -1) {
		w := word{text: text, quoted: text[0] == '"'}
		if w.quoted {
			if w.text, err = strconv.Unquote(text); err != nil {
				return nil, fmt.Errorf("%s: %w", text, err)
			}
		}
		words = append(words, w)
	}
	return words, nil
}

// parseActions reads messages separated by bars. Unless they say what to wait
// for, the step ends with a ReadyForQuery for each message that earns one.
func parseActions(text string) ([]action, error) {
	words, err := splitWords(text + " |")
	if err != nil {
		return nil, err
	}
	var actions, waits []action
	for len(words) > 0 {
		bar := slices.Index(words, word{text: "|"})
		if bar == 0 {
			return nil, errors.New("a message is missing")
		}
		a, err := parseAction(words[0].text, words[1:bar])
		if err != nil {
			return nil, err
		}
		switch a.send.(type) {
		case *pgproto3.Query, *pgproto3.Sync, *pgproto3.FunctionCall:
			waits = append(waits, action{until: 'Z'})
		}
		actions, words = append(actions, a), words[bar+1:]
	}
	if slices.ContainsFunc(actions, func(a action) bool { return a.until != 0 || a.later }) {
		return actions, nil
	}
	return append(actions, waits...), nil
}

// arguments are the words after a message's letter.
type arguments struct {
	name    string
	values  [][]byte
	options map[string]string
	err     error
}

func parseArguments(words []word) *arguments {
	a := &arguments{options: map[string]string{}}
	for _, w := range words {
		key, value, isOption := strings.Cut(w.text, "=")
		switch {
		case w.quoted:
			a.values = append(a.values, append([]byte{}, w.text...))
		case w.text == "NULL":
			a.values = append(a.values, nil)
		case strings.HasPrefix(w.text, "0x"):
			binary, err := hex.DecodeString(w.text[2:])
			a.values, a.err = append(a.values, binary), errors.Join(a.err, err)
		case isOption:
			a.options[key] = value
		default:
			a.name = w.text
		}
	}
	return a
}

func (a *arguments) option(key string) string {
	defer delete(a.options, key)
	return a.options[key]
}

func (a *arguments) text() string { return string(slices.Concat(a.values...)) }

func numbers[T int16 | uint16 | uint32](a *arguments, key string) (list []T) {
	for field := range strings.FieldsFuncSeq(a.option(key), func(r rune) bool { return r == ',' }) {
		n, err := strconv.Atoi(field)
		list, a.err = append(list, T(n)), errors.Join(a.err, err)
	}
	return list
}

func number(a *arguments, key string) uint32 { return append(numbers[uint32](a, key), 0)[0] }

func parseAction(verb string, words []word) (action, error) {
	a := parseArguments(words)
	switch verb {
	case "until":
		if len(a.name) != 1 {
			return action{}, errors.New("until needs the letter of a message")
		}
		return action{until: a.name[0]}, nil
	case "later":
		return action{later: true}, nil
	case "cancel":
		return action{cancel: true}, nil
	}
	message := buildMessage(verb, a)
	if message == nil || len(a.options) > 0 {
		return action{}, fmt.Errorf("unknown message or option: %s %v", verb, a.options)
	}
	return action{send: message}, a.err
}

func buildMessage(verb string, a *arguments) pgproto3.FrontendMessage {
	switch verb {
	case "Q":
		return &pgproto3.Query{String: a.text()}
	case "P":
		return &pgproto3.Parse{Name: a.name, Query: a.text(), ParameterOIDs: numbers[uint32](a, "types")}
	case "B":
		return &pgproto3.Bind{
			PreparedStatement: a.name, DestinationPortal: a.option("portal"), Parameters: a.values,
			ParameterFormatCodes: numbers[int16](a, "formats"), ResultFormatCodes: numbers[int16](a, "results"),
		}
	case "Ds", "Dp":
		return &pgproto3.Describe{ObjectType: strings.ToUpper(verb)[1], Name: a.name}
	case "Cs", "Cp":
		return &pgproto3.Close{ObjectType: strings.ToUpper(verb)[1], Name: a.name}
	case "E":
		return &pgproto3.Execute{Portal: a.name, MaxRows: number(a, "limit")}
	case "H":
		return &pgproto3.Flush{}
	case "S":
		return &pgproto3.Sync{}
	case "X":
		return &pgproto3.Terminate{}
	case "F":
		return &pgproto3.FunctionCall{Function: number(a, "oid"), Arguments: a.values, ArgFormatCodes: numbers[uint16](a, "formats")}
	case "d":
		return &pgproto3.CopyData{Data: []byte(a.text())}
	case "c":
		return &pgproto3.CopyDone{}
	case "f":
		return &pgproto3.CopyFail{Message: a.text()}
	}
	return nil
}
