package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 4 * megabyte

// Parse reads the text of a config file; name is for error messages, which have the form "name:line: key: cause".
func Parse(name string, data []byte) (*Config, error) {
	if int64(len(data)) > maxFileSize {
		return nil, fmt.Errorf("%s: a config file may hold at most %s", name, formatSize(maxFileSize))
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	lines, err := indexLines(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var document map[string]any
	if err := toml.Unmarshal(data, &document); err != nil {
		return nil, syntaxError(name, data, err)
	}
	f := file{name: name, lines: lines, config: Default()}
	if err := f.read(document); err != nil {
		return nil, err
	}
	return f.config, nil
}

func syntaxError(name string, data []byte, err error) error {
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %s", name, cause)
	}
	line, _ := located.Position()
	if lines := strings.SplitN(string(data), "\n", line+1); line <= len(lines) {
		// The decoder's message for an unquoted value can quote a part of it.
		if m := unquotedValue.FindStringSubmatch(lines[line-1]); m != nil && !plainValue.MatchString(m[2]) {
			cause = m[1] + ": put the value in quotes"
		}
	}
	return fmt.Errorf("%s:%d: %s", name, line, cause)
}

var (
	unquotedValue = regexp.MustCompile(`^\s*([\w.]+)\s*=\s*([\w/:.+-][^#]*)`)
	plainValue    = regexp.MustCompile(`^((?i:true|false)|[-+]?\d+(\.\d+)?)\s*$`)
)

// file is one document on its way into a Config.
type file struct {
	name   string
	lines  map[string]int
	config *Config
}

// fail reports the key at path.
func (f *file) fail(path string, cause error) error {
	shown := path
	if parts := strings.SplitN(path, ".", 3); len(parts) > 1 && (parts[0] == "rule" || parts[0] == "filter") {
		shown = strings.Join(slices.Delete(parts, 1, 2), ".")
	}
	return fmt.Errorf("%s:%d: %s: %w", f.name, f.lines[path], shown, cause)
}

// inOrder lists a table's keys as they are written, so that the first fault is the one reported.
func (f *file) inOrder(path string, table map[string]any) []string {
	return slices.SortedFunc(maps.Keys(table), func(a, b string) int {
		return cmp.Or(f.lines[join(path, a)]-f.lines[join(path, b)], strings.Compare(a, b))
	})
}

func (f *file) read(document map[string]any) error {
	keys := append(f.config.keys(), key{name: "rule"}, key{name: "filter"})
	for _, name := range f.inOrder("", document) {
		var err error
		isTable := slices.ContainsFunc(keys, func(k key) bool { return strings.HasPrefix(k.name, name+".") })
		switch table, ok := document[name].(map[string]any); {
		case len(name) > longestKey:
			err = f.fail(join("", name), errors.New("unknown key"))
		case name == "rule":
			err = f.readList(name, document[name], f.readRule)
		case name == "filter":
			err = f.readList(name, document[name], f.readFilter)
		case isTable && !ok:
			err = f.fail(name, fmt.Errorf("is a table; write [%s] on a line of its own, with its keys below", name))
		case isTable:
			err = f.readTable(name, name, table, keys)
		default:
			err = f.set(name, name, document[name], keys)
		}
		if err != nil {
			return err
		}
	}
	return f.checkTogether()
}

// readTable reads the table at path, whose keys are listed under prefix.
func (f *file) readTable(path, prefix string, table map[string]any, keys []key) error {
	for _, name := range f.inOrder(path, table) {
		if err := f.set(join(path, name), join(prefix, name), table[name], keys); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) set(path, name string, value any, keys []key) error {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return f.fail(path, unknownKey(name, keys))
	}
	if err := keys[i].set(value); err != nil {
		return f.fail(path, err)
	}
	return nil
}

func (f *file) readList(name string, value any, read func(path string, table map[string]any) error) error {
	want := fmt.Errorf("start each one with [[%s]], in double brackets", name)
	list, ok := value.([]any)
	if !ok {
		return f.fail(name, want)
	}
	for i, item := range list {
		table, ok := item.(map[string]any)
		if !ok {
			return f.fail(name, want)
		}
		if err := read(join(name, strconv.Itoa(i)), table); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) readRule(path string, table map[string]any) error {
	r := Rule{Line: f.lines[path]}
	if err := f.readTable(path, "", table, r.keys()); err != nil {
		return err
	}
	if r.NoCache {
		for _, name := range []string{"ttl", "empty_ttl", "refresh_ahead", "stale_while_refresh", "stale_if_error", "invalidate", "allow_clock"} {
			if _, set := table[name]; set {
				return f.fail(join(path, name), errors.New("has no effect beside cache = false; remove one of the two"))
			}
		}
	}
	f.config.Rules = append(f.config.Rules, r)
	return nil
}

func (f *file) readFilter(path string, table map[string]any) error {
	var filter Filter
	if err := f.readTable(path, "", table, filter.keys()); err != nil {
		return err
	}
	if filter.Table == "" || filter.Column == "" {
		return f.fail(path, errors.New("needs both table and column"))
	}
	f.config.Filters = append(f.config.Filters, filter)
	return nil
}

// checkTogether finds keys that are each valid but contradict one another.
func (f *file) checkTogether() error {
	switch c := f.config; {
	case c.TLS.Cert != "" && c.TLS.Key == "":
		return f.fail("tls.cert", errors.New("needs tls.key as well"))
	case c.TLS.Key != "" && c.TLS.Cert == "":
		return f.fail("tls.key", errors.New("needs tls.cert as well"))
	case c.TLS.Require && c.TLS.Cert == "":
		return f.fail("tls.require", errors.New("needs tls.cert and tls.key"))
	case c.Cache.MaxResult > c.Cache.Size:
		return f.fail("cache.max_result", errors.New("is larger than cache.size"))
	}
	return nil
}
