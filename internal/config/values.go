package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// setting checks a decoded TOML value and stores it. Its errors never quote the value,
// which could be a password under the wrong key.
type setting struct {
	field any // pointer to what set changes
	set   func(value any) error
}

// convert makes a setting for TOML values of type V; want describes them.
func convert[V, F any](field *F, want error, parse func(V) (F, error)) setting {
	return setting{field, func(value any) error {
		v, ok := value.(V)
		if !ok {
			return want
		}
		parsed, err := parse(v)
		if err == nil {
			*field = parsed
		}
		return err
	}}
}

var (
	errText    = errors.New("want a string in quotes")
	errBoolean = errors.New("want true or false, without quotes")
)

func text(field *string) setting {
	return convert(field, errText, func(s string) (string, error) { return s, nil })
}

func boolean(field *bool) setting {
	return convert(field, errBoolean, func(b bool) (bool, error) { return b, nil })
}

func negated(field *bool) setting {
	return convert(field, errBoolean, func(b bool) (bool, error) { return !b, nil })
}

func optional(field **bool) setting {
	return convert(field, errBoolean, func(b bool) (*bool, error) { return &b, nil })
}

// filled refuses an empty matcher, which would widen its rule to every statement.
func filled(s setting) setting {
	return setting{s.field, func(value any) error {
		list, isList := value.([]any)
		str, isText := value.(string)
		if isList && len(list) == 0 || isText && strings.TrimSpace(str) == "" {
			return errors.New("is empty; fill it in or leave the key out")
		}
		return s.set(value)
	}}
}

func names(field *[]string) setting {
	want := errors.New(`want a list of names, such as ["one", "two"]`)
	return convert(field, want, func(list []any) (all []string, _ error) {
		for _, item := range list {
			name, _ := item.(string)
			if name = strings.TrimSpace(name); name == "" {
				return nil, want
			}
			all = append(all, name)
		}
		return all, nil
	})
}

func named[F any](field *F, values map[string]F) setting {
	want := fmt.Errorf(`want one of "%s"`, strings.Join(slices.Sorted(maps.Keys(values)), `", "`))
	return convert(field, want, func(s string) (F, error) {
		value, ok := values[strings.ToLower(strings.TrimSpace(s))]
		if !ok {
			return value, want
		}
		return value, nil
	})
}

func oneOf[F ~string](field *F, choices ...F) setting {
	values := map[string]F{}
	for _, choice := range choices {
		values[string(choice)] = choice
	}
	return named(field, values)
}

func count(field *int, least, most int64) setting {
	want := fmt.Errorf("want a whole number from %d to %d, without quotes", least, most)
	return convert(field, want, func(n int64) (int, error) {
		if n < least || n > most {
			return 0, want
		}
		return int(n), nil
	})
}

func fraction(field *float64) setting {
	want := errors.New("want a number that is at least 0 and below 1, such as 0.1")
	return convert(field, want, func(value any) (float64, error) {
		if value == int64(0) {
			return 0, nil
		}
		if f, ok := value.(float64); ok && f >= 0 && f < 1 {
			return f, nil
		}
		return 0, want
	})
}

func size(field *int64, least, most int64) setting {
	return convert(field, errSize, func(s string) (int64, error) {
		n, err := parseSize(s)
		if err == nil && (n < float64(least) || n > float64(most)) {
			return 0, fmt.Errorf("must be between %s and %s", formatSize(least), formatSize(most))
		}
		return int64(n), err
	})
}

func duration(field *time.Duration, least, most time.Duration) setting {
	return convert(field, errDuration, func(s string) (time.Duration, error) {
		d, err := ParseDuration(s)
		if err == nil && (d < least || d > most) {
			return 0, fmt.Errorf("must be between %s and %s", str2duration.String(least), str2duration.String(most))
		}
		return d, err
	})
}

// lifetime refuses zero, which some caches read as "never cache" and others as "never expire".
func lifetime(field *time.Duration) setting {
	positive := duration(field, time.Millisecond, maxDuration)
	return setting{field, func(value any) error {
		s, _ := value.(string)
		if d, err := ParseDuration(s); err == nil && d == 0 {
			return errors.New("cannot be zero; leave it out for the default, or stop caching with cache = false in a rule")
		}
		return positive.set(value)
	}}
}

func durationOrForever(field *time.Duration) setting {
	finite := duration(field, 0, maxDuration)
	return setting{field, func(value any) error {
		if s, _ := value.(string); strings.EqualFold(s, "forever") {
			*field = Forever
		} else if err := finite.set(value); err != nil {
			return fmt.Errorf(`%w, or "forever"`, err)
		}
		return nil
	}}
}

// address takes host:port, or one of words.
func address(field *string, words ...string) setting {
	want := errors.New(`want host:port, such as "127.0.0.1:7432"`)
	for _, word := range words {
		want = fmt.Errorf("%w, or %q", want, word)
	}
	return convert(field, want, func(s string) (string, error) {
		s = strings.TrimSpace(s)
		if word := strings.ToLower(s); slices.Contains(words, word) {
			return word, nil
		}
		_, port, err := net.SplitHostPort(s)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return "", want
		}
		return s, nil
	})
}

func fingerprint(field *uint64, present *bool) setting {
	want := errors.New("want 16 hex digits in quotes, as `pgmemo top` and `pgmemo explain` print them")
	return convert(field, want, func(s string) (uint64, error) {
		n, err := strconv.ParseUint(s, 16, 64)
		if err != nil || len(s) != 16 {
			return 0, want
		}
		*present = true
		return n, nil
	})
}

func pattern(field **regexp.Regexp) setting {
	return convert(field, errText, regexp.Compile)
}
