package feed

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	costInterval = time.Second
	// closeTimeout bounds the wait for a server that does not confirm that the slot is gone.
	closeTimeout = 2 * time.Second
)

// session is the life of one slot.
type session struct {
	feed     *Feed
	monitor  *monitor
	sender   *pgconn.PgConn
	slotName string
	// since is zero until the slot streams.
	since time.Time
}

func newSlotName() string { return "pgmemo_" + strings.ToLower(rand.Text()) }

// run streams until something fails.
func (s *session) run(ctx context.Context) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	if err := s.createSlot(ctx); err != nil {
		return err
	}
	if err := s.monitor.findSlot(ctx, s.slotName); err != nil {
		return err
	}
	// Several feeds may have counted the same free slots.
	if err := s.checkCost(ctx, spare); err != nil {
		return err
	}
	if err := s.outwaitWriters(ctx); err != nil {
		return err
	}
	first, err := s.monitor.probe(ctx)
	if err != nil {
		return err
	}
	stream, err := startStream(ctx, s.feed, s.sender, s.slotName)
	if err != nil {
		return err
	}
	s.since = time.Now()
	return (&follower{session: s, stream: stream, beats: heartbeats{met: first}}).run(ctx)
}

func (s *session) outlived(d time.Duration) bool { return !s.since.IsZero() && time.Since(s.since) > d }

func (s *session) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.feed.silence)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, s.config())
	if err != nil {
		return err
	}
	s.monitor = &monitor{conn: conn, timeout: s.feed.silence}
	if err := survey(ctx, conn); err != nil {
		return err
	}
	if err := s.monitor.prepare(ctx); err != nil {
		return err
	}
	config := s.config()
	config.RuntimeParams["replication"] = "database"
	s.slotName = newSlotName()
	s.sender, err = pgconn.ConnectConfig(ctx, config)
	return err
}

// config overrides the defaults of the role or database that would get in the way.
func (s *session) config() *pgconn.Config {
	config := s.feed.Conn.Copy()
	params := map[string]string{}
	maps.Copy(params, config.RuntimeParams)
	maps.Copy(params, map[string]string{
		"application_name":              cmp.Or(params["application_name"], "pgmemo"),
		"search_path":                   "pg_catalog",
		"default_transaction_isolation": "read committed",
		"statement_timeout":             "0",
		"lock_timeout":                  "0",
		"idle_session_timeout":          "0",
	})
	config.RuntimeParams = params
	return config
}

// createSlot takes as long as the server's open write transactions. The slot holds WAL from the start.
func (s *session) createSlot(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	created := make(chan error)
	go func() {
		created <- s.sender.Exec(ctx, "CREATE_REPLICATION_SLOT "+s.slotName+" TEMPORARY LOGICAL "+plugin+" NOEXPORT_SNAPSHOT").Close()
	}()
	ticks := time.Tick(costInterval)
	for waited := 1; ; waited++ {
		select {
		case err := <-created:
			return err
		case <-ticks:
		}
		if waited == 3 {
			s.feed.Log.Info("the change feed is starting", "reason", startingReason)
		}
		if err := s.checkCost(ctx, 1); err != nil {
			cancel()
			<-created
			return err
		}
	}
}

// outwaitWriters closes a gap: a commit from before the slot's start is not
// streamed, yet may stay invisible for as long as a synchronous standby takes.
func (s *session) outwaitWriters(ctx context.Context) error {
	writers, err := s.monitor.writers(ctx, "")
	for pause := time.Millisecond; err == nil && writers != noWriters; pause = min(2*pause, heartbeatInterval) {
		time.Sleep(pause)
		if err = s.checkCost(ctx, 1); err == nil {
			writers, err = s.monitor.writers(ctx, writers)
		}
	}
	return err
}

// checkCost fails if the slot holds too much WAL, or fewer than that many slots or senders are free.
func (s *session) checkCost(ctx context.Context, free int64) error {
	retained, err := s.monitor.cost(ctx, s.slotName, free)
	if err != nil {
		return err
	}
	s.feed.update(func(p *progress) { p.retainedWAL = retained })
	if retained > s.feed.MaxRetainedWAL {
		return errRetainedWAL
	}
	return nil
}

// close returns once the server has dropped the slot. Errors are of no use
// here: a server that cannot be asked drops it when it notices the closed socket.
func (s *session) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.sender != nil {
		hangUp(ctx, s.sender)
		if s.monitor.conn.IsClosed() {
			hangUp(ctx, s.monitor.conn)
			conn, err := pgconn.ConnectConfig(ctx, s.config())
			if err != nil {
				return
			}
			s.monitor.conn = conn
		}
		_ = s.monitor.endSender(ctx, s.sender.PID(), s.slotName)
	}
	if s.monitor != nil {
		hangUp(ctx, s.monitor.conn)
	}
}

func hangUp(ctx context.Context, conn *pgconn.PgConn) {
	_ = conn.Close(ctx)
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
		_ = conn.Conn().Close()
	}
}
