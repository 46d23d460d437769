package feed

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	plugin = "test_decoding"
	// spare is how many slots and WAL senders are left to others. A base backup takes two senders.
	spare = 2

	undefinedFile    = "58P01"
	lockNotAvailable = "55P03"
)

// obstacle is why the feed cannot run. One reason stands for one cause, so that it is logged once.
type obstacle struct {
	reason, remedy string
	cause          error
}

func (o *obstacle) Error() string {
	text := o.reason
	if o.cause != nil {
		text += " (" + o.cause.Error() + ")"
	}
	if o.remedy != "" {
		text += ": " + o.remedy
	}
	return text
}

func (o *obstacle) Unwrap() error { return o.cause }

var (
	errStandby = &obstacle{
		reason: "the upstream is a standby",
		remedy: "point pgmemo at the primary",
	}
	errWALLevel = &obstacle{
		reason: "wal_level is not logical",
		remedy: "run ALTER SYSTEM SET wal_level = logical, and restart Postgres",
	}
	errNoSlots = &obstacle{
		reason: "too few replication slots are free",
		remedy: fmt.Sprintf("raise max_replication_slots, and restart Postgres; pgmemo leaves %d free", spare),
	}
	errNoSenders = &obstacle{
		reason: "too few WAL senders are free",
		remedy: fmt.Sprintf("raise max_wal_senders, and restart Postgres; pgmemo leaves %d free", spare),
	}
	errSynchronous = &obstacle{
		reason: "synchronous_standby_names could make pgmemo a synchronous standby",
		remedy: "list the standbys in synchronous_standby_names by name, without * or pgmemo's application_name",
	}
	errRetainedWAL = &obstacle{
		reason: "its slot held back too much WAL",
		remedy: "end long write transactions, or raise max_retained_wal under [feed]",
	}
	errTwoServers = &obstacle{
		reason: "its two connections reached different servers",
		remedy: "give pgmemo an upstream that always leads to the primary",
	}
	errSilent = &obstacle{
		reason: "the WAL sender stopped answering",
		remedy: "pgmemo reconnects by itself; if this repeats, check the server's load and the network",
	}
)

// explain finds the obstacle in whatever ended a session.
func explain(err error) *obstacle {
	if o, ok := errors.AsType[*obstacle](err); ok {
		return o
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case ok && refusal.Code == undefinedFile && strings.Contains(refusal.Message, plugin):
		return &obstacle{"the test_decoding plugin is not installed", "install Postgres's contrib modules on the server", err}
	case ok && !strings.HasPrefix(refusal.Code, "57"):
		return &obstacle{"Postgres refused it with SQLSTATE " + refusal.Code, "see the error in the log; pgmemo keeps trying", err}
	}
	return &obstacle{"the connection to Postgres failed", "pgmemo reconnects by itself", err}
}

// couldMatch reports whether a value of synchronous_standby_names might take in
// a sender with that application_name. It errs towards yes.
func couldMatch(standbyNames, application string) bool {
	names := strings.ToLower(strings.ReplaceAll(standbyNames, `""`, `"`))
	if strings.Contains(names, "*") {
		return true
	}
	const separators = " \t\r\n\f\v,()\""
	application = strings.ToLower(application)
	for at := 0; at+len(application) <= len(names) && names != ""; at++ {
		before, after := names[:at], names[at+len(application):]
		if strings.HasPrefix(names[at:], application) &&
			(before == "" || strings.ContainsAny(before[len(before)-1:], separators)) &&
			(after == "" || strings.ContainsAny(after[:1], separators)) {
			return true
		}
	}
	return false
}

const roomSQL = `
	pg_catalog.current_setting('max_replication_slots')::int - (select count(*) from pg_catalog.pg_replication_slots),
	pg_catalog.current_setting('max_wal_senders')::int - (select count(*) from pg_catalog.pg_stat_get_wal_senders())`

// checkRoom says whether the counts that roomSQL gives are both at least wanted.
func checkRoom(slots, senders []byte, wanted int64) error {
	switch {
	case number(slots) < wanted:
		return errNoSlots
	case number(senders) < wanted:
		return errNoSenders
	}
	return nil
}

// Amazon RDS grants replication through a role instead of the attribute.
const surveySQL = `select pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('wal_level'), rolname,
	rolsuper or rolreplication or exists (select from pg_catalog.pg_roles r
		where r.rolname = 'rds_replication' and pg_catalog.pg_has_role(r.oid, 'member')),
	pg_catalog.current_setting('synchronous_standby_names'),` + roomSQL + `
from pg_catalog.pg_roles where rolname = session_user`

// survey returns an obstacle if the server's settings rule the feed out.
func survey(ctx context.Context, conn *pgconn.PgConn) error {
	row, err := queryRow(ctx, conn, surveySQL)
	switch {
	case err != nil:
		return err
	case isTrue(row[0]):
		return errStandby
	case string(row[1]) != "logical":
		return errWALLevel
	case !isTrue(row[3]):
		return &obstacle{
			reason: "pgmemo's role lacks the REPLICATION attribute",
			remedy: "run ALTER ROLE " + pgx.Identifier{string(row[2])}.Sanitize() + " REPLICATION",
		}
	case couldMatch(string(row[4]), conn.ParameterStatus("application_name")):
		return errSynchronous
	}
	return checkRoom(row[5], row[6], spare+1)
}

// The plugin is loaded before the slot waits for open transactions, so a lock timeout means that it is there.
const trySlotSQL = `set local lock_timeout = '100ms';
select pg_catalog.pg_drop_replication_slot(slot_name)
from pg_catalog.pg_create_logical_replication_slot('%s', '` + plugin + `', true)`

// Diagnose says why a feed with the login and database of conn could not run,
// and what would help. The reason is empty if it could.
func Diagnose(ctx context.Context, conn *pgconn.PgConn) (reason, remedy string, err error) {
	if err = survey(ctx, conn); err == nil {
		err = conn.Exec(ctx, fmt.Sprintf(trySlotSQL, newSlotName())).Close()
	}
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if err == nil || refused && refusal.Code == lockNotAvailable {
		return "", "", nil
	}
	if o := explain(err); o.cause == nil || refused && refusal.Code == undefinedFile {
		return o.reason, o.remedy, nil
	}
	return "", "", err
}
