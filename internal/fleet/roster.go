package fleet

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
)

// rosterDatabase is where the roster's connection goes if it may. Any database
// shows every session, and nobody drops or copies this one.
const rosterDatabase = "postgres"

// badge is what a member shows in its application_name.
type badge struct {
	Node nodeID
	// Seat is zero while the node neither serves nor asks to.
	Seat        uint32
	LeaseMillis uint16
	// Expels has the bit of each seat that must end.
	Expels uint64
}

func (b badge) timing() timing { return timing(time.Duration(b.LeaseMillis) * time.Millisecond) }

func (b badge) encode(prefix string) string {
	raw, _ := binary.Append(nil, binary.BigEndian, b) // It fails only for types of no fixed size.
	return prefix + base64.RawURLEncoding.EncodeToString(raw)
}

func decodeBadge(name, prefix string) (b badge, ok bool) {
	text, ok := strings.CutPrefix(name, prefix)
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if !ok || err != nil || len(raw) != binary.Size(b) {
		return b, false
	}
	_, err = binary.Decode(raw, binary.BigEndian, &b)
	return b, err == nil
}

// roll is one reading of the roster.
type roll struct {
	sent cache.Time
	// own is the badge that this node showed from before sent.
	own badge
	// pinned says that the connection has no idle timeout.
	pinned bool
	// peers has the other members by the process ID of their connections.
	peers map[uint32]badge
	// alive says which of the backends asked about still exist.
	alive map[uint32]bool
}

// roster is the connection by which a node is a member.
type roster struct {
	conn   *pgconn.PgConn
	prefix string
	shown  badge
	// idle is the connection's idle_session_timeout.
	idle time.Duration
}

const (
	showSQL = `select set_config('application_name', $1, false), set_config('idle_session_timeout', $2, false)`
	readSQL = `select pid, application_name from pg_stat_get_activity(null)
		where starts_with(application_name, $1) or pid = any($2::int[])`
	realmSQL = `select pg_backend_pid(), extract(epoch from pg_postmaster_start_time())`
)

func connect(ctx context.Context, config *pgconn.Config, settings map[string]string) (*pgconn.PgConn, error) {
	config = config.Copy()
	config.RuntimeParams = map[string]string{"application_name": "pgmemo", "search_path": "pg_catalog"}
	maps.Copy(config.RuntimeParams, settings)
	return pgconn.ConnectConfig(ctx, config)
}

// openRoster connects, and returns the realm of the server that answered.
func openRoster(ctx context.Context, postgres func(string) *pgconn.Config, id Identity) (*roster, uint64, error) {
	// Keepalives take a vanished machine off the roster even while its idle timeout is off.
	settings := map[string]string{"tcp_keepalives_idle": "5", "tcp_keepalives_interval": "2", "tcp_keepalives_count": "5"}
	conn, err := connect(ctx, postgres(rosterDatabase), settings)
	if _, refused := errors.AsType[*pgconn.PgError](err); refused {
		conn, err = connect(ctx, postgres(""), settings)
	}
	if err != nil {
		return nil, 0, err
	}
	r := &roster{conn: conn, prefix: fmt.Sprintf("pgmemo fleet %08x ", id.fleet)}
	realm, err := r.prepare(ctx)
	if err != nil {
		r.close()
		return nil, 0, err
	}
	return r, realm, nil
}

func (r *roster) prepare(ctx context.Context) (realm uint64, err error) {
	result := r.conn.ExecParams(ctx, realmSQL, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return 0, result.Err
	}
	if string(result.Rows[0][0]) != strconv.FormatUint(uint64(r.conn.PID()), 10) {
		return 0, errors.New("the upstream is a pooler or a proxy; a fleet must connect to Postgres itself")
	}
	_, err = r.conn.Prepare(ctx, "roster", readSQL, nil)
	return xxhash.Sum64(result.Rows[0][1]), err
}

// call shows own and then reads the others' badges. Of two nodes that change
// their badges at once, at least one therefore sees the other's.
// Postgres ends the connection if the next call takes longer than idle to come.
func (r *roster) call(ctx context.Context, own badge, idle time.Duration, backends []uint32) (roll, error) {
	if own != r.shown || idle != r.idle {
		params := [][]byte{[]byte(own.encode(r.prefix)), strconv.AppendInt(nil, idle.Milliseconds(), 10)}
		if _, err := r.conn.ExecParams(ctx, showSQL, params, nil, nil, nil).Close(); err != nil {
			return roll{}, err
		}
		r.shown, r.idle = own, idle
	}
	out := roll{sent: cache.Now(), own: own, pinned: idle == 0, peers: map[uint32]badge{}, alive: map[uint32]bool{}}
	pids := make([]string, len(backends))
	for i, pid := range backends {
		out.alive[pid], pids[i] = false, strconv.Itoa(int(int32(pid)))
	}
	params := [][]byte{[]byte(r.prefix), []byte("{" + strings.Join(pids, ",") + "}")}
	result := r.conn.ExecPrepared(ctx, "roster", params, nil, []int16{1, 0}).Read()
	for _, row := range result.Rows {
		pid := binary.BigEndian.Uint32(row[0])
		out.alive[pid] = true
		if b, ok := decodeBadge(string(row[1]), r.prefix); ok && b.Node != own.Node {
			out.peers[pid] = b
		}
	}
	return out, result.Err
}

func (r *roster) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = r.conn.Close(ctx) // The socket is closed either way.
}
