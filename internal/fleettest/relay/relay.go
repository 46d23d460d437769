// Package relay passes loopback TCP traffic on, so that a test can partition it.
package relay

import (
	"net"
	"sync"
	"testing"
)

// Relay stands in for the network between a client and one server.
type Relay struct {
	listener net.Listener
	running  sync.WaitGroup

	mu     sync.Mutex
	healed *sync.Cond
	cut    bool
	closed bool
	conns  []net.Conn
}

// Start returns a relay to target that ends with the test.
func Start(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{listener: listener}
	r.healed = sync.NewCond(&r.mu)
	r.running.Go(func() { r.accept(target) })
	t.Cleanup(r.close)
	return r
}

// Addr is where clients connect.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Cut holds back all traffic, the closing of connections included, as a partition does.
func (r *Relay) Cut() { r.set(true) }

// Heal delivers what was held back.
func (r *Relay) Heal() { r.set(false) }

// Reset closes the connections that are open. What was held back is lost.
func (r *Relay) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.conns = nil
}

func (r *Relay) set(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = cut
	r.healed.Broadcast()
}

func (r *Relay) close() {
	_ = r.listener.Close()
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Reset()
	r.Heal()
	r.running.Wait()
}

func (r *Relay) accept(target string) {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			_ = client.Close()
			continue
		}
		r.mu.Lock()
		r.conns = append(r.conns, client, server)
		closed := r.closed
		r.mu.Unlock()
		if closed {
			r.Reset()
		}
		r.running.Go(func() { r.pass(server, client) })
		r.running.Go(func() { r.pass(client, server) })
	}
}

func (r *Relay) pass(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		r.mu.Lock()
		for r.cut {
			r.healed.Wait()
		}
		r.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
