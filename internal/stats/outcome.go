// Package stats counts what becomes of statements, by fingerprint, and holds
// the types in which the proxy describes itself to the operator.
package stats

// Outcome says what became of one statement.
type Outcome uint8

// The outcomes. Those before Miss are answered without Postgres.
const (
	Hit       Outcome = iota // stored rows
	EmptyHit                 // a stored result with no rows
	StaleHit                 // a result past its TTL, as a rule allows
	Filtered                 // a key filter proved the row absent
	Collapsed                // the result of another client's identical miss
	Miss                     // cacheable, but sent to Postgres
	Bypass                   // a read that cannot be cached
	Other                    // not a read
	outcomes
)

var outcomeNames = [outcomes]string{"hit", "empty_hit", "stale_hit", "filtered", "collapsed", "miss", "bypass", "other"}

func (o Outcome) String() string { return outcomeNames[o] }

// Outcomes holds a count for the name of every outcome.
type Outcomes map[string]uint64

// Of returns the count of one outcome.
func (c Outcomes) Of(o Outcome) uint64 { return c[o.String()] }

// Served counts the reads that Postgres was spared.
func (c Outcomes) Served() uint64 {
	var n uint64
	for o := range Miss {
		n += c.Of(o)
	}
	return n
}

// Reads counts all reads, cacheable or not.
func (c Outcomes) Reads() uint64 { return c.Served() + c.Of(Miss) + c.Of(Bypass) }

// Calls counts all statements.
func (c Outcomes) Calls() uint64 { return c.Reads() + c.Of(Other) }

// HitRatio is the share of all reads that Postgres was spared, or 0 without reads.
func (c Outcomes) HitRatio() float64 { return float64(c.Served()) / float64(max(c.Reads(), 1)) }
