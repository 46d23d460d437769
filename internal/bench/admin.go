package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// What the benchmark asks of pgmemo's admin listener. Other servers have none, and answer with nothing.

func get(ctx context.Context, admin, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

func getJSON(ctx context.Context, admin, path string, into any) error {
	body, err := get(ctx, admin, path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// awaitCaching waits until every node has its feed, unless that is off, and has met its whole fleet.
func (s *server) awaitCaching(ctx context.Context) error {
	for _, admin := range s.admins {
		var health stats.Health
		err := poll(ctx, func() (bool, error) {
			health = stats.Health{}
			unreachable := getJSON(ctx, admin, "/api/health", &health)
			fed := strings.Contains(s.config, feedOff) || len(health.Databases) > 0 && health.Databases[0].Feed.State == feed.Streaming
			joined := s.nodes == 0 || health.Fleet != nil && health.Fleet.State == fleet.StateServing && health.Fleet.Nodes == s.nodes
			return unreachable == nil && fed && joined, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for the feed and the fleet (databases %+v, fleet %+v): %w", health.Databases, health.Fleet, err)
		}
	}
	return nil
}

// reads counts those that did not go to Postgres, and all.
func (s *server) reads(ctx context.Context) (readCounts, error) {
	if s.admins == nil {
		return readCounts{}, nil
	}
	var answer struct{ Outcomes map[string]int64 }
	err := getJSON(ctx, s.admins[0], "/api/stats", &answer)
	n := answer.Outcomes
	served := n["hit"] + n["empty_hit"] + n["stale_hit"] + n["filtered"] + n["collapsed"]
	return readCounts{served, served + n["miss"] + n["bypass"]}, err
}

func (s *server) profile(ctx context.Context, seconds int, path string) error {
	profile, err := get(ctx, s.admins[0], fmt.Sprint("/debug/pprof/profile?seconds=", seconds))
	if err != nil {
		return err
	}
	return os.WriteFile(path, profile, 0o644)
}
