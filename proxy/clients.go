package proxy

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pgmemo/pgmemo/internal/login"
)

// origin is who a session logged in as, and with what. It never changes.
type origin struct {
	user string
	// userKey is user, boxed once for look-ups in a sync.Map.
	userKey any
	params  map[string]string
	// startup is equal for logins that proved the same secret, and whose connections start out alike.
	startup    string
	credential *login.Credential
	// initial is what a connection opened with params has by way of settings.
	initial *carried
	// surge is nil unless the login was pooled, and others may repeat it.
	surge *surge
}

func newOrigin(hello *login.Hello, credential *login.Credential) *origin {
	var startup strings.Builder
	if credential != nil {
		startup.WriteString(credential.Key())
	}
	for _, name := range slices.Sorted(maps.Keys(hello.Params)) {
		if name != applicationName {
			startup.WriteString(name + "\x00" + hello.Params[name] + "\x00")
		}
	}
	return &origin{
		user: hello.User, userKey: hello.User, params: hello.Params, startup: startup.String(), credential: credential,
		initial: newCarried([][2]string{{applicationName, hello.Params[applicationName]}}, nil),
	}
}

// newCancelKey keeps the backend's process id, which clients compare with what SQL tells them.
func newCancelKey(pid uint32, minor uint16) login.CancelKey {
	key := login.CancelKey{PID: pid, Secret: make([]byte, 4)}
	if minor >= 2 {
		key.Secret = make([]byte, 32)
	}
	_, _ = rand.Read(key.Secret) // never fails
	return key
}

type clientID struct {
	pid    uint32
	secret string
}

func idOf(key login.CancelKey) clientID { return clientID{key.PID, string(key.Secret)} }

// clientSet counts sockets and sessions, and finds a session by its cancel key.
type clientSet struct {
	mu       sync.Mutex
	sockets  int
	admitted int
	sessions map[clientID]*session
	closed   bool
	// empty is closed when the last admitted client leaves during a drain.
	empty   chan struct{}
	running sync.WaitGroup
}

// enter counts a new socket, until leave.
func (c *clientSet) enter(limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.sockets >= limit {
		return false
	}
	c.sockets++
	c.running.Add(1)
	return true
}

func (c *clientSet) leave() {
	c.mu.Lock()
	c.sockets--
	c.mu.Unlock()
	c.running.Done()
}

// admit counts a socket that wants a session, until dismiss.
func (c *clientSet) admit(limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.admitted >= limit {
		return false
	}
	c.admitted++
	return true
}

func (c *clientSet) register(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions == nil {
		c.sessions = map[clientID]*session{}
	}
	c.sessions[idOf(s.key)] = s
}

// dismiss undoes admit, and register if s is not nil.
func (c *clientSet) dismiss(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s != nil {
		delete(c.sessions, idOf(s.key))
	}
	if c.admitted--; c.admitted == 0 && c.empty != nil {
		close(c.empty)
		c.empty = nil
	}
}

func (c *clientSet) find(key login.CancelKey) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sessions[idOf(key)]
}

func (c *clientSet) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.admitted
}

// drain ends idle sessions, waits for the others to become idle, and returns how many never did.
func (c *clientSet) drain(ctx context.Context) int {
	empty := make(chan struct{})
	c.mu.Lock()
	c.closed = true
	if c.admitted == 0 {
		c.mu.Unlock()
		return 0
	}
	c.empty = empty
	for _, s := range c.sessions {
		// A session whose client has stopped reading must not hold up the others.
		c.running.Go(s.nudge)
	}
	c.mu.Unlock()
	select {
	case <-empty:
	case <-ctx.Done():
	}
	return c.count()
}

func (c *clientSet) wait() { c.running.Wait() }
