package config

import (
	"fmt"
	"io"
	"os"
	"slices"
)

// Overrides holds flags and PGMEMO_* variables as they were typed. Those that are not empty beat the file.
type Overrides struct {
	Upstream, Listen, Admin, AdminToken, TTL, LogLevel, LogFormat string
}

// Load reads the file at path, or starts from the defaults if path is empty, and applies o.
// It does not require an upstream, which only some commands need.
func Load(path string, o Overrides) (*Config, error) {
	c := Default()
	if path != "" {
		data, err := readLimited(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the config: %w", err)
		}
		if c, err = Parse(path, data); err != nil {
			return nil, err
		}
	}
	keys := c.keys()
	for _, override := range []struct{ source, key, value string }{
		{"--upstream or PGMEMO_UPSTREAM", "upstream", o.Upstream},
		{"--listen or PGMEMO_LISTEN", "listen", o.Listen},
		{"--admin or PGMEMO_ADMIN", "admin.listen", o.Admin},
		{"PGMEMO_ADMIN_TOKEN", "admin.token", o.AdminToken},
		{"--ttl or PGMEMO_TTL", "cache.ttl", o.TTL},
		{"--log-level or PGMEMO_LOG_LEVEL", "log.level", o.LogLevel},
		{"--log-format or PGMEMO_LOG_FORMAT", "log.format", o.LogFormat},
	} {
		if override.value == "" {
			continue
		}
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == override.key })
		if err := keys[i].set(override.value); err != nil {
			return nil, fmt.Errorf("%s: %w", override.source, err)
		}
	}
	return c, nil
}

// readLimited reads just enough of an oversized file for Parse to refuse it.
func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}
