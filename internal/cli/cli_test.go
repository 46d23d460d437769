package cli

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/stats"
)

func TestMemoryLimitYieldsOnlyToWhatIsInUse(t *testing.T) {
	const mb = 1 << 20
	if limit := memoryLimit(256*mb, 300*mb); limit != 408*mb {
		t.Errorf("a full cache: %d MB", limit/mb)
	}
	if limit := memoryLimit(256*mb, 1000*mb); limit != 1200*mb {
		t.Errorf("a crowd of clients: %d MB", limit/mb)
	}
}

func TestClientsTextCannotSteerTheTerminal(t *testing.T) {
	const hostile = "SELECT \"\x1b[2J\u009b\r\n\t\u202e\""
	report := topReport{
		Health:  stats.Health{Databases: []stats.DatabaseHealth{{Name: hostile, Bypass: hostile}}},
		Queries: []admin.Query{{QuerySnapshot: stats.QuerySnapshot{Statement: hostile}}},
	}
	text := report.String()
	if strings.Count(text, "SELECT") != 3 || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("%q", text)
	}
}

func TestFigures(t *testing.T) {
	for got, want := range map[string]string{
		brief(0): "0s", brief(1234567): "1.23ms", brief(98765 * time.Millisecond): "1m38.8s",
		percent(0.99999): "99.9%", percent(1): "100.0%", clip("größer", 4): "grö…",
	} {
		if got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
}
