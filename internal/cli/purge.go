package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/pgmemo/pgmemo/internal/admin"
)

// Purge has a running pgmemo drop entries, and says which.
func Purge(ctx context.Context, out io.Writer, client admin.Client, request admin.PurgeRequest, asJSON bool) error {
	if err := client.Purge(ctx, request); err != nil {
		return err
	}
	if asJSON {
		return printJSON(out, map[string]any{"purged": request})
	}
	what := "all entries"
	if request.Table != "" {
		what = "the entries that read " + request.Table
	} else if request.Fingerprint != "" {
		what = "the entries of " + request.Fingerprint
	}
	if request.Database != "" {
		what += " in " + request.Database
	}
	_, err := fmt.Fprintln(out, "Purged", what)
	return err
}
