package proxy

import (
	"bytes"

	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/wire"
)

// statement is one of the client's prepared statements, whether or not Postgres has seen it.
type statement struct {
	name string
	// sql and types are as in a Parse; types becomes what Postgres inferred, once described.
	sql, types []byte
	oids       []uint32
	text       query.Text
	dialect    query.Dialect
	shape      *query.Shape

	// parameters and row are the two messages that describe it, or nil.
	parameters, row wire.Message
	// checked is the basis on which it is known to mean what a new Parse would.
	checked basis
	// spelling and changes identify the settings under which its literals were read.
	spelling digest
	changes  int

	// shared says that something beside the table may refer to it, so that it cannot be reused.
	shared bool
	failed bool
}

// learn takes in part of a description.
func (st *statement) learn(m wire.Message) {
	m = bytes.Clone(m)
	if m.Type() != wire.ParameterDescription {
		st.row = m
		return
	}
	st.parameters, st.types, st.oids = m, bytes.Clone(m.Body()), wire.AppendOIDs(nil, m.Body())
}

func (st *statement) learnAll(description []byte) {
	parameters, row := wire.Cut(description)
	st.learn(parameters)
	st.learn(row)
}

func (st *statement) size() int64 {
	const overhead = 512
	return int64(2*len(st.sql) + len(st.name) + overhead)
}

// names keeps the unnamed object apart, since it changes with most messages.
type names[T any] struct {
	unnamed T
	named   map[string]T
}

func (n *names[T]) get(name []byte) T {
	if len(name) == 0 {
		return n.unnamed
	}
	return n.named[string(name)]
}

func (n *names[T]) lookUp(name string) T {
	if name == "" {
		return n.unnamed
	}
	return n.named[name]
}

func (n *names[T]) put(name string, value T) {
	if name == "" {
		n.unnamed = value
		return
	}
	if n.named == nil {
		n.named = map[string]T{}
	}
	n.named[name] = value
}

func (n *names[T]) remove(name string) {
	if name == "" {
		var none T
		n.unnamed = none
		return
	}
	delete(n.named, name)
}

// statementTable is the client's view of its statements. It runs ahead of Postgres, and is put back when that fails.
type statementTable struct {
	names[*statement]
	bytes int64
	// spare is an unnamed statement that is no longer needed.
	spare *statement
	// inSQL says that PREPARE may have taken names of which the table knows nothing.
	inSQL bool
	// unsettled is the number of the last reply to a DEALLOCATE or its kin.
	unsettled uint64
}

// set gives a name to st, or to nothing, and returns what had it.
func (t *statementTable) set(name string, st *statement) (previous *statement) {
	previous = t.lookUp(name)
	if st == nil {
		t.remove(name)
	} else {
		t.put(name, st)
	}
	if name != "" && previous != nil {
		t.bytes -= previous.size()
	}
	if name != "" && st != nil {
		t.bytes += st.size()
	}
	return previous
}

// setLocally is set for a change that Postgres has no part in, and that so cannot be undone.
func (t *statementTable) setLocally(name string, st *statement) {
	const reusable = 16 << 10
	if old := t.set(name, st); old != nil && old != st && name == "" && !old.shared && cap(old.sql) <= reusable {
		t.spare = old
	}
}

// prepared is what a link holds under one name.
type prepared struct {
	// statement is nil if the name may be taken by anything.
	statement *statement
	// checked is the statement's basis when it was parsed here; other sessions compare this copy.
	checked basis
	// source is the name, text and types that were parsed, for other sessions to compare.
	source string
	// number is that of the reply to its Parse or Close.
	number uint64
	used   bool
}

type preparedTable = names[prepared]

// edit is a change of name that was assumed when a Parse or Close was sent.
type edit struct {
	name string
	// inTable says that the client's table changed, from previous to statement, and not only the link's.
	inTable             bool
	statement, previous *statement
	// wasFree says that no Parse had the name on the link. PREPARE may have it, and must keep it.
	wasFree bool
}

// undo takes back an edit whose message failed or was skipped.
func (s *session) undo(e *edit) {
	if on := s.link.prepared.lookUp(e.name); on.statement == e.statement {
		s.link.prepared.put(e.name, prepared{used: true})
		if e.wasFree {
			s.link.prepared.remove(e.name)
		}
	}
	if !e.inTable {
		return
	}
	if e.statement != nil {
		e.statement.failed = true
	}
	if e.previous != nil && e.previous.failed {
		e.previous = nil
	}
	if s.statements.lookUp(e.name) == e.statement {
		s.statements.set(e.name, e.previous)
	}
}

// onDeallocated follows the command tags of statements that drop prepared statements.
func (s *session) onDeallocated(r *reply, tag []byte) {
	switch string(tag) {
	case "DEALLOCATE ALL", "DISCARD ALL":
		clear(s.statements.named)
		clear(s.link.prepared.named)
		s.statements.bytes, s.statements.inSQL = 0, len(r.forgets.Prepared) > len(r.forgets.Forgets)
	case "DEALLOCATE":
		if r.forgotten < len(r.forgets.Forgets) {
			name := r.forgets.Forgets[r.forgotten]
			r.forgotten++
			s.statements.set(name, nil)
			s.link.prepared.remove(name)
		}
	}
}

// portal is what must be known of a bound statement when it is run.
type portal struct {
	shape   *query.Shape
	effects query.Effects
	// local says that its changes to settings end with the transaction.
	local bool
}

type portalTable = names[portal]

const anythingInSession = query.Opaque | query.Settings | query.Pins

var (
	// unknownShape stands for a function call, or a statement that was prepared in SQL.
	unknownShape = &query.Shape{Kind: query.Utility, Display: "(a function call, or a statement prepared in SQL)", Effects: anythingInSession}
	// unreadableShape stands for a text whose quoting or encoding is in doubt.
	unreadableShape = &query.Shape{
		Kind: query.Unparsed, Display: "(a statement sent while its encoding may have changed)",
		Controls: true, Isolated: true, MayCopyIn: true, Effects: anythingInSession | query.Cluster,
	}
	// cursorShape stands for a portal that DECLARE made, whose effects were noted then.
	cursorShape = &query.Shape{Kind: query.Select}
)
