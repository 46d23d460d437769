package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// source says how to read one kind of definition.
type source struct {
	// load gives a stamp and the definition as JSON for each key in $1, from one snapshot. stamps gives only the stamp.
	load, stamps string
	// equivalent, if set, accepts a new stamp that stands for no change.
	equivalent func(before, after string) bool
}

// newSource builds the queries from SQL fragments in which k is a key.
func newSource(keyType, join, stamp, definition string) source {
	from := " from unnest($1::" + keyType + "[]) with ordinality keys(k, position) " + join + " order by position"
	return source{load: "select " + stamp + ", " + definition + from, stamps: "select " + stamp + from}
}

// shelf holds the loaded definitions of one kind, each with the stamp it had when it was read.
type shelf[K comparable, V any] struct {
	source source

	mu     sync.RWMutex
	values map[K]*V // nil for what does not exist

	// These are guarded by the catalog's turn.
	keys   []K
	stamps []string
}

// get returns a definition for each key, loading the missing ones. finish, if set, completes each before it is shared.
func (s *shelf[K, V]) get(ctx context.Context, c *Catalog, keys []K, finish func(*V)) ([]*V, error) {
	values, missing := s.lookUp(keys)
	if len(missing) == 0 {
		return values, nil
	}
	for batch := range slices.Chunk(missing, 500) {
		err := c.exclusively(ctx, func(ctx context.Context) error { return s.load(ctx, c, batch, finish) })
		if err != nil {
			return nil, err
		}
	}
	values, _ = s.lookUp(keys)
	return values, nil
}

func (s *shelf[K, V]) one(ctx context.Context, c *Catalog, key K) (*V, error) {
	values, err := s.get(ctx, c, []K{key}, nil)
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

func (s *shelf[K, V]) lookUp(keys []K) (values []*V, missing []K) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values = make([]*V, len(keys))
	for i, key := range keys {
		var ok bool
		if values[i], ok = s.values[key]; !ok {
			missing = append(missing, key)
		}
	}
	return values, missing
}

func (s *shelf[K, V]) load(ctx context.Context, c *Catalog, keys []K, finish func(*V)) error {
	if _, keys = s.lookUp(keys); len(keys) == 0 {
		return nil
	}
	rows, err := c.query(ctx, s.source.load, arrayOf(keys))
	if err != nil {
		return err
	}
	values := make(map[K]*V, len(keys))
	for i, row := range rows {
		var value *V
		if row[1] != nil {
			if err := json.Unmarshal(row[1], &value); err != nil {
				return fmt.Errorf("decoding the definition of %v: %w", keys[i], err)
			}
			if finish != nil {
				finish(value)
			}
		}
		values[keys[i]] = value
	}
	for i, row := range rows {
		s.keys, s.stamps = append(s.keys, keys[i]), append(s.stamps, string(row[0]))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[K]*V{}
	}
	maps.Copy(s.values, values)
	return nil
}

func (s *shelf[K, V]) changed(ctx context.Context, c *Catalog) (bool, error) {
	if len(s.keys) == 0 {
		return false, nil
	}
	rows, err := c.query(ctx, s.source.stamps, arrayOf(s.keys))
	if err != nil {
		return false, err
	}
	for i, row := range rows {
		if string(row[0]) == s.stamps[i] {
			continue
		}
		if s.source.equivalent == nil || !s.source.equivalent(s.stamps[i], string(row[0])) {
			return true, nil
		}
		s.stamps[i] = string(row[0])
	}
	return false, nil
}

var elementEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// arrayOf writes keys in the text format of an array.
func arrayOf[K any](keys []K) []byte {
	array := []byte{'{'}
	for i, key := range keys {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(array, '"')
		array = append(array, elementEscaper.Replace(fmt.Sprint(key))...)
		array = append(array, '"')
	}
	return append(array, '}')
}
