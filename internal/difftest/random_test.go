package difftest

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgproto3/v2"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random conversation")
	seedCount = flag.Uint64("seeds", 15, "how many random conversations to hold in each pool mode")
)

// shrinkTime bounds the search for a shorter conversation that also fails.
const shrinkTime = 8 * time.Second

// TestRandomProtocol holds random conversations with Postgres and with pgmemo. A failure is printed as scenario steps.
func TestRandomProtocol(t *testing.T) {
	server := pgtest.Start(t, localpg.Options{Settings: map[string]string{"autovacuum": "off"}})
	// A Query in the middle of a batch leaves Postgres 18 confused about its own transaction.
	mixed := majorVersion(t, server) < 18
	for _, m := range []mode{{"session", "nofeed"}, {"transaction", "feed"}} {
		t.Run(m.pool, func(t *testing.T) {
			direct, proxied := newTwin(t, server, randomSetup), startRun(t, newTwin(t, server, randomSetup), m)
			for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
				differ := func(turns []turn) (int, string) { return converse(t, direct, proxied.twin, turns) }
				turns := randomTurns(seed, mixed)
				if played, difference := differ(turns); difference != "" {
					turns, difference = shrink(turns[:played], difference, differ)
					t.Errorf("seed %d:\n%s\n%s", seed, turns, difference)
				}
			}
			if totals := proxied.proxy.Stats.Totals(); totals.Outcomes["hit"] == 0 {
				t.Errorf("nothing was answered from the cache: %v", totals.Outcomes)
			}
		})
	}
}

// turn is one write of a connection. Its parts are in the notation of scenarios, and a Flush follows them.
type turn struct {
	connection string
	parts      []string
}

func (t turn) String() string { return "\n" + t.connection + "> " + strings.Join(t.parts, " | ") }

// converse plays turns on new connections. It returns the first difference, and how many turns that took.
func converse(t *testing.T, direct, proxied *twin, turns []turn) (played int, difference string) {
	var speakers [2]map[string]*speaker
	for i, w := range []*twin{direct, proxied} {
		speakers[i] = map[string]*speaker{}
		for _, name := range []string{"a", "b", onlooker} {
			c, _, err := dial(w.address, map[string]string{"user": localpg.Superuser, "database": w.database})
			if err != nil {
				t.Fatal(err)
			}
			defer c.conn.Close()
			speakers[i][name] = &speaker{client: c}
		}
		if heard := speakers[i][onlooker].say(fmt.Sprintf("Q %q", randomReset)); len(heard.errors) > 0 {
			t.Fatalf("resetting:%v", heard)
		}
	}
	for i, turn := range turns {
		// Two transactions at once could wait for each other's locks.
		name := turn.connection
		for other := range speakers[0] {
			if name != onlooker && speakers[0][other].busy {
				name = other
			}
		}
		turns[i].connection = name
		text := strings.Join(turn.parts, " | ")
		want, got := speakers[0][name].say(text), speakers[1][name].say(text)
		if slices.Contains(want.errors, "") {
			break // Postgres has hung up
		}
		if !slices.Equal(got.messages, want.messages) {
			same := 0
			for same < min(len(got.messages), len(want.messages)) && got.messages[same] == want.messages[same] {
				same++
			}
			return i + 1, fmt.Sprintf("after %d replies,\npgmemo:   %q\nPostgres: %q", same, got.messages[same:], want.messages[same:])
		}
	}
	return len(turns), ""
}

// shrink drops turns, and then parts of turns, for as long as a difference remains.
func shrink(turns []turn, difference string, differ func([]turn) (int, string)) ([]turn, string) {
	deadline := time.Now().Add(shrinkTime)
	try := func(shorter []turn) bool {
		if time.Now().After(deadline) {
			return false
		}
		played, still := differ(shorter)
		if still != "" {
			turns, difference = shorter[:played], still
		}
		return still != ""
	}
	for size := len(turns) / 2; size > 0; size /= 2 {
		for i := 0; i+size < len(turns); {
			if !try(slices.Concat(turns[:i], turns[i+size:])) {
				i += size
			}
		}
	}
	for i := 0; i < len(turns); i++ {
		for j := len(turns[i].parts) - 1; j >= 0 && i < len(turns) && len(turns[i].parts) > 1; j-- {
			shorter := slices.Clone(turns)
			shorter[i].parts = slices.Concat(turns[i].parts[:j], turns[i].parts[j+1:])
			try(shorter)
		}
	}
	return turns, difference
}

// speaker is a client that works out which replies it is owed.
type speaker struct {
	*client
	// skipping says that its batch has failed, and busy that it has a batch or a transaction open.
	skipping, busy bool
}

// lastReplies has the types of the replies that end the answer to each type of message.
var lastReplies = map[byte]string{'P': "1E", 'B': "2E", 'C': "3E", 'D': "TnE", 'E': "CIsE", 'Q': "Z", 'F': "Z", 'S': "Z"}

func (s *speaker) say(text string) (heard replies) {
	if err := s.exchange(text, &heard); err != nil {
		heard.messages, heard.errors = append(heard.messages, err.Error()), append(heard.errors, "")
	}
	return heard
}

func (s *speaker) exchange(text string, heard *replies) error {
	actions, err := parseActions(text + " | later")
	if err != nil {
		return err
	}
	actions = actions[:len(actions)-1]
	switch actions[len(actions)-1].send.(type) {
	case *pgproto3.Sync, *pgproto3.Query:
	default:
		actions = append(actions, action{send: &pgproto3.Flush{}})
	}
	if _, err := s.play(actions); err != nil {
		return err
	}
	for _, a := range actions {
		sent, err := a.send.Encode(nil)
		if err != nil {
			return err
		}
		last := lastReplies[sent[0]]
		if s.skipping = s.skipping && sent[0] != 'S'; s.skipping || last == "" {
			continue
		}
		for done := false; !done; {
			message, err := s.frontend.Receive()
			if err != nil {
				return err
			}
			encoded, err := message.Encode(nil)
			if err != nil {
				return err
			}
			s.note(sent[0], message, heard)
			done = strings.IndexByte(last, encoded[0]) >= 0
			s.skipping, s.busy = encoded[0] == 'E', encoded[0] != 'Z' || encoded[5] != 'I'
		}
	}
	return nil
}

// note adds a reply to what was heard, less what depends on when and where a statement is prepared upstream.
func (s *speaker) note(sent byte, message pgproto3.BackendMessage, heard *replies) {
	description := s.describe(message)
	switch m := message.(type) {
	case *pgproto3.NoticeResponse:
		description = fmt.Sprint(m.Severity, " ", m.Code, " ", m.Message)
	case *pgproto3.ErrorResponse:
		description = fmt.Sprint(m.Severity, " ", m.Code, " ", m.Message)
		if sent == 'B' && (m.Code == "25P02" || m.Code == "08P01") {
			description = "a failed transaction, or a wrong number of parameters" // a Bind can have both faults
		}
		heard.errors = append(heard.errors, m.Code)
	}
	heard.messages = append(heard.messages, description)
	// Parameters are reported in no fixed order.
	first := len(heard.messages)
	for first > 0 && strings.HasPrefix(heard.messages[first-1], "ParameterStatus") {
		first--
	}
	slices.Sort(heard.messages[first:])
}
