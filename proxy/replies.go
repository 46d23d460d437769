package proxy

import (
	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// maxReplies is how far a client's pipeline may run ahead of Postgres.
const maxReplies = 8192

// reply is what Postgres owes for one message, and what to do with it.
type reply struct {
	// kind is the type of the message that was sent.
	kind byte
	// hidden keeps success from the client. An error still reaches it, unless answer is set.
	hidden bool
	// cancellable lets a cancel request reach a hidden message, which may wait for a lock.
	cancellable bool
	// vital ends the session on an error, since the client was told that this worked.
	vital bool
	// answer gathers the replies to pgmemo's own question.
	answer *answer
	fill   *fill
	// edit undoes a Parse or Close that does not happen.
	edit *edit
	// describes is the statement that takes its description from this reply.
	describes *statement
	// runs is the statement of a Query or Execute, and begun says that part of it has completed.
	runs  *query.Shape
	begun bool
	// forgets is a statement that deallocates others; forgotten counts those done.
	forgets   *query.Shape
	forgotten int
	// timed is told how long a bypassed read has taken since sent.
	timed *stats.Query
	sent  cache.Time
	trace *trace
}

// answer is what came back for messages of pgmemo's own.
type answer struct {
	// data has the descriptions and rows.
	data    []byte
	failure wire.Message
	// noticed says that a notice came, which is passed on if relayNotices is set.
	noticed, relayNotices bool
}

func (r *reply) endsWithReady() bool {
	return r.kind == wire.Sync || r.kind == wire.Query || r.kind == wire.FunctionCall
}

// failedWhole reports whether an error proves that a Query has committed nothing.
func (r *reply) failedWhole(failure wire.Message) bool {
	switch {
	case r.runs == nil || r.begun:
		return false
	case r.runs.Kind == query.Unparsed:
		// An error with a context comes from inside something that ran.
		return wire.ErrorField(failure, wire.CodeField) == codeSyntaxError && wire.ErrorField(failure, wire.WhereField) == ""
	}
	return r.runs.Kind == query.Select || r.runs.Kind == query.Write
}

// endedBy reports whether a message of that type, which is no error, is the reply's last.
func (r *reply) endedBy(kind byte) bool {
	switch r.kind {
	case wire.Parse, wire.Bind, wire.Close:
		return true
	case wire.Describe:
		return kind == wire.RowDescription || kind == wire.NoData
	case wire.Execute:
		return kind == wire.CommandComplete || kind == wire.EmptyQueryResponse || kind == wire.PortalSuspended
	}
	return false
}

// replyQueue holds the replies owed, oldest first. Each has a sequence number, counted from one.
type replyQueue struct {
	items []reply
	first int
	// done is the number of the last reply that was popped.
	done uint64
	// lastSync is the number of the last reply that ends a batch.
	lastSync uint64
	// leader is the fill among them that others may be waiting for.
	leader *fill
	// midMessage says that the client has been sent part of a message.
	midMessage bool
}

func (q *replyQueue) len() int { return len(q.items) - q.first }

// next returns the number that the next reply will get.
func (q *replyQueue) next() uint64 { return q.done + uint64(q.len()) + 1 }

func (q *replyQueue) owes(number uint64) bool { return number > q.done && q.len() > 0 }

func (q *replyQueue) leading() bool { return q.leader != nil && q.leader.flight != nil }

func (q *replyQueue) push(r reply) {
	if r.endsWithReady() {
		q.lastSync = q.next()
	}
	if q.first > 0 && len(q.items) == cap(q.items) && q.first >= q.len() {
		kept := copy(q.items, q.items[q.first:])
		clear(q.items[kept:])
		q.items, q.first = q.items[:kept], 0
	}
	q.items = append(q.items, r)
}

// head returns the oldest reply, or nil. The pointer lasts until the next push or pop.
func (q *replyQueue) head() *reply {
	if q.len() == 0 {
		return nil
	}
	return &q.items[q.first]
}

func (q *replyQueue) pop() reply {
	r := q.items[q.first]
	q.items[q.first] = reply{}
	q.done++
	if q.first++; q.len() == 0 {
		q.items, q.first, q.leader = q.items[:0], 0, nil
	}
	return r
}

// fetching reports whether one of the latest replies will bring the answer for key.
func (q *replyQueue) fetching(key []byte) bool {
	const lookBack = 256
	for i := len(q.items) - 1; i >= max(q.first, len(q.items)-lookBack); i-- {
		if f := q.items[i].fill; f != nil && string(f.key) == string(key) {
			return true
		}
	}
	return false
}
