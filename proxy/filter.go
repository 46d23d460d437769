package proxy

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/filter"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// filterDelay lets a run of DDL pass before the filters are built again.
const filterDelay = 100 * time.Millisecond

// keyFilter is a [[filter]] bound to a column of one generation. It learns keys from the feed alone.
type keyFilter struct {
	bloom *filter.Filter
	want  config.Filter
	table slot.ID
	key   int
	// complete is a stamp such that the feed has delivered every write that was released by then.
	complete atomic.Uint64
	// retryAt is when to try again after the feed failed to catch up.
	retryAt atomic.Int64
}

// filteredRead is a read that has no rows if one key is absent.
type filteredRead struct {
	filter *keyFilter
	value  slot.Value
	// key names the empty answer that Postgres gave this role for another value.
	key []byte
}

func (d *database) runFilters(ctx context.Context, gen *generation, wanted []config.Filter) {
	if !pause(ctx, filterDelay) {
		return
	}
	var filters []*keyFilter
	for _, want := range wanted {
		if want.Database != "" && want.Database != d.name {
			continue
		}
		if f, problem := d.newFilter(ctx, gen.watch, want); f != nil {
			filters = append(filters, f)
		} else if ctx.Err() == nil {
			d.log.Warn("a key filter is not in use", "table", want.Table, "column", want.Column, "reason", problem)
		}
	}
	gen.filters.Store(&filters)
	var running sync.WaitGroup
	for _, f := range filters {
		running.Go(func() { f.bloom.Run(ctx) })
	}
	running.Wait()
}

func (d *database) newFilter(ctx context.Context, w *watch, want config.Filter) (f *keyFilter, problem string) {
	relation, err := w.catalog.Table(ctx, want.Table)
	switch {
	case err != nil:
		return nil, err.Error()
	case !relation.Fed:
		return nil, "the change feed does not report this table"
	}
	key := relation.Slots.KeyIndex(want.Column)
	if key < 0 {
		return nil, "the column is not an integer, a uuid or indexed text"
	}
	return &keyFilter{
		bloom: filter.New(filter.Options{
			Conn: d.server.gate.Own(d.name), Log: d.log, Settle: w.feed.Settle,
			Schema: relation.Schema, Table: relation.Name, Column: want.Column, Class: relation.Slots.Keys[key].Class,
		}),
		want: want, table: relation.Slots.Whole(), key: key,
	}, ""
}

func (d *database) eachFilter(visit func(*keyFilter)) {
	if gen := d.generation.Load(); gen != nil {
		for _, f := range gen.keyFilters() {
			visit(f)
		}
	}
}

func (g *generation) keyFilters() []*keyFilter {
	if filters := g.filters.Load(); filters != nil {
		return *filters
	}
	return nil
}

func (f *keyFilter) add(a slot.Arrival) {
	if a.Key == f.key && a.Table.Whole() == f.table {
		f.bloom.Add(a.Known)
	}
}

// filterFor returns nil unless a filter covers the read.
func (s *session) filterFor(c *call) *filteredRead {
	filters := c.state.generation.keyFilters()
	if len(filters) == 0 {
		return nil
	}
	table, key, value, ok := c.plan.Lookup(&c.args)
	if !ok {
		return nil
	}
	for _, f := range filters {
		if f.key == key && f.table == table.Whole() {
			return &filteredRead{filter: f, value: value, key: c.absentKey()}
		}
	}
	return nil
}

// absentKey is the call's key without the value that it looks up.
func (c *call) absentKey() []byte {
	key := c.startAnswerKey(nil, absentAnswer)
	for _, formats := range [][]int16{c.args.Formats, c.args.ResultFormats} {
		key = binary.AppendUvarint(key, uint64(len(formats)))
		for _, format := range formats {
			key = binary.BigEndian.AppendUint16(key, uint16(format))
		}
	}
	key = binary.AppendUvarint(key, uint64(len(c.args.Params)))
	return c.plan.AppendOthers(&c.args, key)
}

// provenAbsent returns the empty answer if the key is certainly not in the table.
func (s *session) provenAbsent(c *call, read *filteredRead) *cache.Entry {
	f, clock := read.filter, s.server.clock
	empty := s.server.store.Get(read.key)
	now := cache.Now()
	if empty == nil || !clock.Fresh(empty.Guards, empty.Stamp) || !s.db.feedVouches(now, now) || !f.bloom.Absent(read.value) {
		return nil
	}
	// A write through pgmemo may be visible before the feed has brought its keys.
	slots := c.plan.Reads(&c.args, nil, []slot.ID{s.db.slots.Rows()})
	if !clock.Fresh(slots, f.complete.Load()) {
		stamp := clock.Now()
		if !clock.Fresh(slots, stamp) || now < f.retryAt.Load() {
			return nil
		}
		caughtUp := false
		s.unlocked(func() { caughtUp = c.state.generation.watch.feed.CatchUp(s.ctx) })
		if !caughtUp {
			f.retryAt.Store(now + cache.Time(outsideBound))
			return nil
		}
		f.complete.Store(stamp)
	}
	// The filter is asked last, when all that the stamps vouch for is in it.
	if !f.bloom.Absent(read.value) || s.db.generation.Load() != c.state.generation {
		return nil
	}
	return empty
}
