package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	identityPrefix = "pgmemo node "
	strangerPeriod = time.Minute
)

// Identity names a node and its fleet to whoever reads pg_stat_activity.
type Identity struct {
	fleet uint32
	node  nodeID
}

// Solo returns a new identity for a node that is in no fleet.
func Solo() Identity {
	node := random()
	return Identity{fleet: uint32(node), node: nodeID(node)}
}

// Member returns a new identity in the fleet of that name. Nodes that speak
// different versions of the fleet's format count as different fleets.
func Member(name string) Identity {
	return Identity{fleet: uint32(xxhash.Sum64(append([]byte{formatVersion}, name...))), node: nodeID(random())}
}

// ApplicationName is the application_name for the node's own connections to the databases that it caches.
func (id Identity) ApplicationName() string { return id.fleetPrefix() + id.node.String() }

func (id Identity) fleetPrefix() string { return fmt.Sprintf("%s%08x ", identityPrefix, id.fleet) }

// Databases lists the databases that the fleet's nodes cache.
func (id Identity) Databases(ctx context.Context, config *pgconn.Config) (names []string, err error) {
	conn, err := connect(ctx, config, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	const sql = `select distinct datname from pg_stat_activity where starts_with(application_name, $1)`
	result := conn.ExecParams(ctx, sql, [][]byte{[]byte(id.fleetPrefix())}, nil, nil, nil).Read()
	for _, row := range result.Rows {
		names = append(names, string(row[0]))
	}
	return names, result.Err
}

// Stranger is a pgmemo node outside the fleet. Its clients' writes are outside changes.
type Stranger struct {
	Node     string
	Database string
	// Address is empty where Postgres does not show it to this login.
	Address string
}

const strangersSQL = `
select distinct application_name, datname, host(client_addr)
from pg_catalog.pg_stat_activity
where starts_with(application_name, $1) and not starts_with(application_name, $2)
  and (datname = current_database()
       or datid in (select datid from pg_catalog.pg_stat_activity where application_name = $3))
order by 2, 1`

// Strangers lists the nodes outside the fleet that cache conn's database, or one that this node caches.
func (id Identity) Strangers(ctx context.Context, conn *pgconn.PgConn) ([]Stranger, error) {
	params := [][]byte{[]byte(identityPrefix), []byte(id.fleetPrefix()), []byte(id.ApplicationName())}
	result := conn.ExecParams(ctx, strangersSQL, params, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, fmt.Errorf("looking for other pgmemo nodes: %w", result.Err)
	}
	strangers := make([]Stranger, len(result.Rows))
	for i, row := range result.Rows {
		name := string(row[0])
		strangers[i] = Stranger{Node: name[strings.LastIndexByte(name, ' ')+1:], Database: string(row[1]), Address: string(row[2])}
	}
	return strangers, nil
}

// WatchStrangers logs each stranger once, until ctx ends. It looks whenever wake
// receives and once a minute after that, and is connected only while it does.
func (id Identity) WatchStrangers(ctx context.Context, config *pgconn.Config, wake <-chan struct{}, log *slog.Logger) {
	var known map[Stranger]bool
	for due := (<-chan time.Time)(nil); ; due = time.After(strangerPeriod) {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-due:
		}
		strangers, err := id.lookForStrangers(ctx, config)
		if err != nil {
			log.Debug("could not look for other pgmemo nodes", "error", err)
			continue
		}
		present := map[Stranger]bool{}
		for _, s := range strangers {
			if present[s] = true; !known[s] {
				log.Warn("another pgmemo node caches this database and shares no fleet with this one: "+
					"each sees the other's writes as outside changes; set [fleet] redis on both",
					"database", s.Database, "node", s.Node, "address", s.Address)
			}
		}
		known = present
	}
}

func (id Identity) lookForStrangers(ctx context.Context, config *pgconn.Config) ([]Stranger, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := connect(ctx, config, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	return id.Strangers(ctx, conn)
}
