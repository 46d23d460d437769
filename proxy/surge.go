package proxy

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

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
)

// surges tracks the kinds of pooled login that have lately succeeded.
type surges struct {
	mu     sync.Mutex
	byKind map[string]*surge
}

// surge is a run of logins of one kind.
type surge struct {
	judged *rate.Limiter
	// latest is nil if a login has failed since.
	latest atomic.Pointer[verdict]
	// firstState is that of a session which has changed nothing yet.
	firstState atomic.Pointer[state]
}

// verdict is an accepted login. stamp and asked are from before Postgres saw it.
type verdict struct {
	precedent *login.Precedent
	stamp     cache.Stamp
	asked     cache.Time
}

// find returns nil unless the kind is known or create is set.
func (ss *surges) find(kind string, create bool) *surge {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.byKind[kind] == nil && create {
		ss.byKind[kind] = &surge{judged: rate.NewLimiter(judgedASecond, judgedAtOnce)}
	}
	return ss.byKind[kind]
}

func (ss *surges) forgetCalm() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	maps.DeleteFunc(ss.byKind, func(_ string, s *surge) bool { return s.judged.Tokens() >= judgedAtOnce })
}

func (s *Server) holds(v *verdict) bool {
	return v != nil && since(v.asked) < outsideBound && s.peers.serving(cache.Now()) &&
		s.clock.Fresh([]slot.ID{slot.Cluster, slot.Logins}, v.stamp)
}

// pooledLogin logs a client in. The server has no Conn if Postgres was spared the login.
func (s *Server) pooledLogin(ctx context.Context, hello *login.Hello) (upstream *login.Server, o *origin, err error) {
	kind := hello.Kind()
	run := s.surges.find(kind, false)
	var credential *login.Credential
	if v := s.verdictFor(run); v != nil {
		upstream, credential, err = s.gate.Repeat(ctx, hello, v.precedent, func() bool { return s.holds(v) })
	} else {
		v = &verdict{stamp: s.clock.Now(), asked: cache.Now()}
		if upstream, credential, err = s.judge(ctx, hello); err == nil && upstream.Precedent != nil {
			run, v.precedent = s.surges.find(kind, true), upstream.Precedent
			run.latest.Store(v)
		}
	}
	if err != nil {
		if run != nil {
			// The next ones go to Postgres, which knows of a new password, and logs and delays wrong guesses.
			run.latest.Store(nil)
		}
		return nil, nil, err
	}
	o = newOrigin(hello, credential)
	o.surge = run
	return upstream, o, nil
}

// verdictFor returns nil if Postgres is to judge the login.
func (s *Server) verdictFor(run *surge) *verdict {
	if run == nil || run.judged.Allow() {
		return nil
	}
	if v := run.latest.Load(); s.holds(v) {
		return v
	}
	return nil
}

// judge opens an upstream connection for a login. A crowd of them must not use up Postgres's.
func (s *Server) judge(ctx context.Context, hello *login.Hello) (*login.Server, *login.Credential, error) {
	select {
	case s.shield.logins <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	// A client that stalls at the password prompt must not keep the others out.
	leave := sync.OnceFunc(func() { <-s.shield.logins })
	defer time.AfterFunc(slowLogin, leave).Stop()
	defer leave()
	return s.gate.Login(ctx, hello, true)
}

// findState probes, but only once for all the sessions of a surge that have changed nothing.
func (s *session) findState(gen *generation) (*state, error) {
	if s.origin.surge == nil || s.link != nil || s.settings.changes > 0 {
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
