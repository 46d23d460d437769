package proxy

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/login"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// Postgres judges this many pooled logins of one kind at once, and this many a second.
// The rest go by its latest verdict, since starting a backend costs as much as hundreds of hits.
const (
	judgedAtOnce  = 20
	judgedASecond = 10
	// maxRepeats bounds the clients that wait at pgmemo's own prompt, each with a guess that Postgres will not see.
	maxRepeats = 256
)

// surges tracks the kinds of pooled login that have lately succeeded.
type surges struct {
	mu     sync.Mutex
	byKind map[string]*surge
}

// surge is a run of logins of one kind.
type surge struct {
	db     *database
	judged *rate.Limiter
	latest atomic.Pointer[verdict]
	// failedAt voids all earlier verdicts, and repeats counts the logins in progress that rest on one.
	failedAt, repeats atomic.Int64
	// firstState is that of a session which has changed nothing yet.
	firstState atomic.Pointer[state]
}

// verdict is an accepted login. stamp and asked are from before Postgres saw it.
type verdict struct {
	precedent *login.Precedent
	stamp     cache.Stamp
	asked     cache.Time
}

// find returns nil unless the kind is known, or its database is given.
func (ss *surges) find(kind string, db *database) *surge {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.byKind[kind] == nil && db != nil {
		ss.byKind[kind] = &surge{db: db, judged: rate.NewLimiter(judgedASecond, judgedAtOnce)}
	}
	return ss.byKind[kind]
}

func (ss *surges) forgetCalm() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	maps.DeleteFunc(ss.byKind, func(_ string, s *surge) bool { return s.judged.Tokens() >= judgedAtOnce })
}

// loginsAlike reports whether the catalog is known to have no trigger that could tell two logins apart.
func (d *database) loginsAlike() bool {
	gen := d.generation.Load()
	return gen != nil && d.watched(cache.Now()) && d.checkedAt.Load() > d.changedAt.Load() && !gen.watch.upstream.Load().LoginTriggers
}

func (run *surge) holds(v *verdict) bool {
	s := run.db.server
	return v != nil && v.asked > run.failedAt.Load() && since(v.asked) < outsideBound && run.db.loginsAlike() &&
		s.peers.serving(cache.Now()) && s.clock.Fresh([]slot.ID{slot.Cluster, slot.Logins}, v.stamp)
}

// record keeps v unless Postgres has since accepted a login that began later, perhaps with a new password.
func (run *surge) record(v *verdict) {
	for old := run.latest.Load(); (old == nil || old.asked < v.asked) && !run.latest.CompareAndSwap(old, v); {
		old = run.latest.Load()
	}
}

// spare returns nil if Postgres is to judge the login. Otherwise the caller must count down repeats.
func (run *surge) spare() *verdict {
	if run == nil || run.judged.Allow() {
		return nil
	}
	if v := run.latest.Load(); run.holds(v) {
		if run.repeats.Add(1) <= maxRepeats {
			return v
		}
		run.repeats.Add(-1)
	}
	return nil
}

// pooledLogin logs a client in. The server has no Conn if Postgres was spared the login.
func (s *Server) pooledLogin(ctx context.Context, hello *login.Hello) (upstream *login.Server, o *origin, err error) {
	kind := hello.Kind()
	run := s.surges.find(kind, nil)
	var credential *login.Credential
	if v := run.spare(); v != nil {
		defer run.repeats.Add(-1)
		upstream, credential, err = v.precedent.Repeat(hello, func(c *login.Credential) (*login.Server, error) {
			if run.holds(v) {
				return nil, nil
			}
			defer s.shield.awaitLoginTurn(ctx)()
			return s.gate.Dial(ctx, c, hello.Params)
		})
	} else {
		v = &verdict{stamp: s.clock.Now(), asked: cache.Now()}
		leave := s.shield.awaitLoginTurn(ctx)
		upstream, credential, err = s.gate.Login(ctx, hello, true)
		leave()
		if err == nil && upstream.Precedent != nil {
			run, v.precedent = s.surges.find(kind, s.database(hello.Database)), upstream.Precedent
			run.record(v)
		}
	}
	if err != nil {
		if run != nil {
			// The next ones go to Postgres, which knows of a new password, and logs and delays wrong guesses.
			run.failedAt.Store(cache.Now())
		}
		return nil, nil, err
	}
	o = newOrigin(hello, credential)
	o.surge = run
	return upstream, o, nil
}

// findState probes, but only once for all the sessions of a surge that have changed nothing.
func (s *session) findState(gen *generation) (*state, error) {
	if s.origin.surge == nil || s.link != nil || s.settings.changes > 0 || !s.db.loginsAlike() {
		return s.probe(gen, false)
	}
	shared := &s.origin.surge.firstState
	if st := shared.Load(); st != nil && st.generation == gen {
		s.settings.learn(st)
		return st, nil
	}
	st, err := s.probe(gen, false)
	if st != nil && s.settings.changes == 0 && len(st.values) == 0 {
		shared.Store(st)
	}
	return st, err
}
