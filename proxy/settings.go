package proxy

import (
	"slices"
	"strings"
	"time"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/query"
)

const (
	applicationName = "application_name"
	// maxSettingNames bounds the custom settings that one session's probe asks about.
	maxSettingNames = 256
)

// digest stands for a list of strings.
type digest [32]byte

// basis names everything outside a statement that decides what it means.
type basis struct {
	generation *generation
	key        digest
}

// state is a session's role, path and settings, as Postgres reported them. It is immutable.
type state struct {
	basis
	// spelling covers the settings by which literals are read.
	spelling digest
	scope    *analysis.Scope
	// values has the settings that were asked for by name; nil is one that does not exist.
	values map[string]*string
	// enabled is pgmemo.cache, debug pgmemo.debug, and readCommitted the default isolation level.
	enabled, debug, readCommitted bool
	statementTimeout, lockTimeout time.Duration
}

// settings tracks when a session's state must be asked for again. It does not model SET.
type settings struct {
	// state is nil while unknown.
	state *state
	// changedInTx says that the end of the transaction may change the state again.
	changedInTx bool
	// afterTx is the state that returns then, if only SET LOCAL was used.
	afterTx *state
	// changes counts the times that the state may have changed since the login.
	changes int

	// dialect follows ParameterStatus, which lags behind while unreported is set.
	dialect                        query.Dialect
	unreported                     bool
	clientEncoding, serverEncoding string

	// asked has the names that the probe reads, and touched the custom ones that the session has set.
	asked, touched []string
	// carried rebuilds the session on another connection, unless uncarried is set.
	carried   *carried
	uncarried bool
	debug     bool
}

func (st *settings) learn(now *state) { st.state, st.debug = now, now.debug }

func (st *settings) forget() {
	st.state = nil
	st.changes++
}

// change notes a statement that may change the state.
func (st *settings) change(local bool) {
	if !st.changedInTx {
		st.afterTx = st.state
	}
	if !local {
		st.afterTx, st.uncarried = nil, true
	}
	st.changedInTx, st.unreported = true, true
	st.forget()
}

// onControl notes a point at which the transaction, or part of it, may end.
func (st *settings) onControl() {
	if st.changedInTx {
		st.unreported = true
		st.forget()
	}
}

func (st *settings) onTransactionEnd() {
	if st.changedInTx {
		st.forget()
		st.state, st.afterTx, st.changedInTx = st.afterTx, nil, false
	}
}

// unsafeEncodings have multibyte characters whose later bytes can look like ASCII.
var unsafeEncodings = []string{"BIG5", "GB18030", "GBK", "JOHAB", "SJIS", "SHIFT_JIS_2004", "UHC"}

// report takes in a ParameterStatus.
func (st *settings) report(name, value string) {
	switch name {
	case "standard_conforming_strings":
		st.dialect.BackslashStrings = value != "on"
	case "client_encoding":
		st.clientEncoding = value
	case "server_encoding":
		st.serverEncoding = value
	}
	st.dialect.UnsafeEncoding = slices.Contains(unsafeEncodings, st.clientEncoding)
	st.dialect.UTF8 = st.clientEncoding == "UTF8" && st.serverEncoding == "UTF8"
	st.forget()
}

// ask adds a name to the probe. It reports false if there are too many.
func (st *settings) ask(name string) bool {
	if slices.Contains(st.asked, name) {
		return true
	}
	if len(st.asked) >= maxSettingNames {
		return false
	}
	st.asked = append(st.asked, name)
	return true
}

// touch notes that the session sets a setting. Custom ones are not listed in
// pg_settings, and once set they exist for the life of the connection.
func (st *settings) touch(name string) (known, ok bool) {
	name = strings.ToLower(name)
	if !strings.Contains(name, ".") || slices.Contains(st.touched, name) {
		return true, true
	}
	if !st.ask(name) {
		return false, false
	}
	st.touched = append(st.touched, name)
	return false, true
}

// noteSettings collects the names that a statement sets, and reports whether
// all that it changes is undone when the transaction ends.
func (s *session) noteSettings(c *call) (local bool) {
	local = c.shape.Kind == query.Set
	var names []string
	for _, change := range c.shape.Switches(c.args.Text) {
		names = append(names, change.Name)
		local = local && change.Local
	}
	complete := true
	if c.plan != nil {
		var more []string
		more, complete = c.plan.SetNames(&c.args)
		names = append(names, more...)
	}
	for _, name := range names {
		if strings.EqualFold(name, "seed") {
			s.pin("it set the seed of random(), which cannot be read back")
		}
		known, ok := s.settings.touch(name)
		local, complete = local && known, complete && ok
	}
	if !complete {
		s.pin("it set a setting whose name is not known")
	}
	return local && len(names) > 0
}
