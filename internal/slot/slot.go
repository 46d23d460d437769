// Package slot names the things that a read depends on and a write disturbs:
// the cluster, a database, a table, a column, and the rows with one key value.
//
// Readers and writers meet only here. A write and a read that could affect each
// other always share a slot; sharing one needlessly costs a miss. The names are
// hashes that are the same in every process, so the nodes of a fleet agree.
package slot

import "github.com/cespare/xxhash/v2"

// ID is the hash that names a slot. The cache's clock folds it into its array.
type ID = uint64

type kind uint64

const (
	kindCluster kind = iota + 1
	kindSchema
	kindRows
	kindLogins
	kindUnfed
	kindTable
	kindColumn
	kindWhole
	kindAny
	kindValue
	kindMoved
	kindStrayed
	kindInserted
	kindAssigned
	kindPurge
)

// derive is the splitmix64 finaliser over a parent and what tells its children apart.
func derive(parent ID, k kind, detail uint64) ID {
	x := parent + uint64(k)*0x9e3779b97f4a7c15 + detail*0xd1342543de82ef95
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Cluster is disturbed by whatever may change any answer in any database.
var Cluster = derive(0, kindCluster, 0)

// Logins is disturbed by whatever may change who can log in.
var Logins = derive(Cluster, kindLogins, 0)

// Fingerprint is disturbed by a purge of the statements with that fingerprint.
func Fingerprint(fingerprint uint64) ID { return derive(Cluster, kindPurge, fingerprint) }

// Database names the slots of one database.
type Database ID

// ForDatabase returns the slots of the database with that name.
func ForDatabase(name string) Database { return Database(xxhash.Sum64String(name)) }

// Schema is disturbed by DDL and changed rights. No rule relaxes it.
func (d Database) Schema() ID { return derive(ID(d), kindSchema, 0) }

// Rows is disturbed when any row of any table may have changed.
func (d Database) Rows() ID { return derive(ID(d), kindRows, 0) }

// Unfed is disturbed when rows that the change feed does not report may have changed.
func (d Database) Unfed() ID { return derive(ID(d), kindUnfed, 0) }
