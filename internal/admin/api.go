package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const defaultLimit = 100

// Stats is the answer to GET /api/stats.
type Stats struct {
	Version  string        `json:"version"`
	Uptime   time.Duration `json:"uptime_ns"`
	Calls    uint64        `json:"calls"`
	Reads    uint64        `json:"reads"`
	HitRatio float64       `json:"hit_ratio"`
	stats.Counters
}

// Query is one element of the answer to GET /api/queries.
type Query struct {
	stats.QuerySnapshot
	Calls    uint64  `json:"calls"`
	Reads    uint64  `json:"reads"`
	HitRatio float64 `json:"hit_ratio"`
	// Why sums up why reads went to Postgres, commonest cause first.
	Why string `json:"why"`
}

// PurgeRequest is the body of POST /api/purge. The empty one drops everything.
type PurgeRequest struct {
	Database    string `json:"database,omitempty"`
	Table       string `json:"table,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
}

type failure struct {
	Error string `json:"error"`
}

// sortKeys has the figures that queries can be sorted by.
var sortKeys = map[string]func(*Query) float64{
	"calls":      func(q *Query) float64 { return float64(q.Calls) },
	"hit_ratio":  func(q *Query) float64 { return q.HitRatio },
	"misses":     func(q *Query) float64 { return float64(q.Outcomes.Of(stats.Miss)) },
	"bypasses":   func(q *Query) float64 { return float64(q.Outcomes.Of(stats.Bypass)) },
	"saved":      func(q *Query) float64 { return float64(q.Saved + q.Shadow.Saved) },
	"cost":       func(q *Query) float64 { return float64(q.Cost) },
	"bytes":      func(q *Query) float64 { return float64(q.ServedBytes) },
	"mismatches": func(q *Query) float64 { return float64(q.Shadow.Mismatches) },
}

// SortKeys lists the values of the sort parameter of GET /api/queries.
func SortKeys() []string { return slices.Sorted(maps.Keys(sortKeys)) }

func (s *Server) getStats(w http.ResponseWriter, _ *http.Request) {
	t := s.o.Stats.Totals()
	reply(w, http.StatusOK, Stats{s.o.Version, time.Since(s.started), t.Outcomes.Calls(), t.Outcomes.Reads(), t.Outcomes.HitRatio(), t})
}

func (s *Server) getHealth(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, s.o.Proxy.Health())
}

func (s *Server) getHistory(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, s.history.recent())
}

func (s *Server) getSuggestions(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, suggest(s.o.Stats.Queries(), s.o.Proxy.Health(), s.o.TTL))
}

func (s *Server) getQueries(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	key := sortKeys[cmp.Or(params.Get("sort"), "calls")]
	sign := map[string]int{"": -1, "desc": -1, "asc": 1}[params.Get("order")]
	limit, err := strconv.Atoi(cmp.Or(params.Get("limit"), strconv.Itoa(defaultLimit)))
	switch {
	case key == nil:
		fail(w, http.StatusBadRequest, "sort must be one of "+strings.Join(SortKeys(), ", "))
		return
	case sign == 0:
		fail(w, http.StatusBadRequest, "order must be asc or desc")
		return
	case err != nil || limit < 1:
		fail(w, http.StatusBadRequest, "limit must be a positive number")
		return
	}
	search := strings.ToLower(params.Get("search"))
	queries := []*Query{}
	for _, q := range s.o.Stats.Queries() {
		if search == "" || search == q.Fingerprint || strings.Contains(strings.ToLower(q.Statement), search) {
			queries = append(queries, &Query{QuerySnapshot: q, Calls: q.Outcomes.Calls(), Reads: q.Outcomes.Reads(), HitRatio: q.Outcomes.HitRatio()})
		}
	}
	slices.SortStableFunc(queries, func(a, b *Query) int { return sign * cmp.Compare(key(a), key(b)) })
	queries = queries[:min(limit, len(queries))]
	for _, q := range queries {
		q.Why = why(&q.Counters)
	}
	reply(w, http.StatusOK, queries)
}

func why(c *stats.Counters) string {
	if c.Outcomes.Reads() == 0 {
		return "not a read"
	}
	counts := maps.Clone(c.Causes)
	for reason, n := range c.Reasons {
		counts["bypass: "+reason] = n
	}
	labels := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	for i, label := range labels {
		labels[i] = fmt.Sprintf("%s ×%d", label, counts[label])
	}
	return strings.Join(labels, ", ")
}

func (s *Server) postPurge(w http.ResponseWriter, r *http.Request) {
	// No HTML form can send this type, whatever headers an old browser leaves out.
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
		fail(w, http.StatusUnsupportedMediaType, "send a JSON object with Content-Type: application/json; {} purges everything")
		return
	}
	var request PurgeRequest
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<10))
	// A misspelt field would otherwise purge everything.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		fail(w, http.StatusBadRequest, "reading the request: "+err.Error())
		return
	}
	purge := stats.Purge{Database: request.Database, Table: request.Table, HasFingerprint: request.Fingerprint != ""}
	if purge.HasFingerprint {
		var err error
		if purge.Fingerprint, err = strconv.ParseUint(request.Fingerprint, 16, 64); err != nil || len(request.Fingerprint) != 16 {
			fail(w, http.StatusBadRequest, "a fingerprint is 16 hex digits")
			return
		}
		if purge.Table != "" {
			fail(w, http.StatusBadRequest, "give a table or a fingerprint, not both")
			return
		}
	}
	if err := s.o.Proxy.Purge(r.Context(), purge); err != nil {
		fail(w, http.StatusUnprocessableEntity, err.Error())
		return
	}
	s.o.Log.Info("purged", "database", request.Database, "table", request.Table, "fingerprint", request.Fingerprint, "by", r.RemoteAddr)
	reply(w, http.StatusOK, request)
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}

func fail(w http.ResponseWriter, status int, message string) { reply(w, status, failure{message}) }
