package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Client calls the API of a running pgmemo.
type Client struct {
	// Addr is host:port, or a URL for a listener behind a reverse proxy.
	Addr, Token string
}

// Get decodes the answer to a path such as "/api/stats" into result.
func (c Client) Get(ctx context.Context, path string, result any) error {
	return c.call(ctx, http.MethodGet, path, nil, result)
}

// Purge drops the selected entries.
func (c Client) Purge(ctx context.Context, request PurgeRequest) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, "/api/purge", body, &request)
}

func (c Client) call(ctx context.Context, method, path string, body []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	base := strings.TrimSuffix(c.Addr, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from pgmemo's admin listener at %s: %w", c.Addr, errors.Unwrap(err))
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode == http.StatusOK && decoder.Decode(result) == nil {
		return nil
	}
	var f failure
	if decoder.Decode(&f) != nil || f.Error == "" {
		return fmt.Errorf("%s answered %s, and is not pgmemo's admin listener", c.Addr, response.Status)
	}
	return errors.New(f.Error)
}
