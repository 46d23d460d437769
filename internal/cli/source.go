// Package cli does the work of pgmemo's commands.
package cli

import (
	"errors"
	"fmt"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/rules"
)

// The exit codes other than 0.
const (
	ExitFailed    = 1
	ExitUsage     = 2 // the command line or the configuration is wrong
	ExitNotCached = 3 // explain only
)

// Exit is an error with an exit code. Err is nil if the command's output has said it all.
type Exit struct {
	Code int
	Err  error
}

func (e Exit) Error() string { return fmt.Sprint(e.Err) }
func (e Exit) Unwrap() error { return e.Err }

// Source says where the settings come from.
type Source struct {
	Path string
	config.Overrides
}

// settings is a configuration that serve would accept.
type settings struct {
	*config.Config
	rules *rules.Set
}

func (s Source) load() (*settings, error) {
	cfg, err := config.Load(s.Path, s.Overrides)
	if err != nil {
		return nil, Exit{ExitUsage, err}
	}
	if cfg.Upstream == "" {
		return nil, Exit{ExitUsage, errors.New("no upstream: pass --upstream postgres://user@host/database, or set PGMEMO_UPSTREAM, or upstream in the config file")}
	}
	set, err := rules.Compile(cfg)
	if err != nil {
		return nil, Exit{ExitUsage, fmt.Errorf("%s: %w", s.Path, err)}
	}
	if cfg.Admin.Listen != config.AdminOff {
		if _, err := admin.CheckAddr(cfg.Admin.Listen, cfg.Admin.Token); errors.Is(err, admin.ErrNeedsToken) {
			return nil, Exit{ExitUsage, fmt.Errorf("%w: set PGMEMO_ADMIN_TOKEN, or token under [admin]", err)}
		}
	}
	return &settings{cfg, set}, nil
}

// Client returns a client for the admin listener that these settings describe.
func (s Source) Client() (admin.Client, error) {
	// Unlike the address to listen on, this one may be a URL.
	addr := s.Admin
	s.Admin = ""
	cfg, err := config.Load(s.Path, s.Overrides)
	if err != nil {
		return admin.Client{}, Exit{ExitUsage, err}
	}
	if addr == "" {
		addr = cfg.Admin.Listen
	}
	if addr == config.AdminOff {
		return admin.Client{}, Exit{ExitUsage, errors.New("the admin listener is off")}
	}
	return admin.Client{Addr: addr, Token: cfg.Admin.Token}, nil
}
