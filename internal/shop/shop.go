// Package shop is the sample application of the demo and the benchmark: a schema, its rows and pgbench scripts.
package shop

import (
	"context"
	"embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Products is the number of products at scale 1. Their ids start at 1, and each has 20 reviews.
const Products = 20000

//go:embed schema.sql
var schema string

// Scripts holds the pgbench scripts as scripts/NAME.sql: point, page, buy, cold and uncacheable. They need a scale of 1 or more.
//
//go:embed scripts
var Scripts embed.FS

// Load creates and fills the tables categories, products and reviews. It makes all three or none.
func Load(ctx context.Context, conn *pgx.Conn, scale float64) error {
	products := scale * Products
	if !(products >= 1 && products < 10_000_000) {
		return fmt.Errorf("a shop of scale %g would not have between 1 and 10 million products", scale)
	}
	_, err := conn.Exec(ctx, fmt.Sprintf("SET LOCAL shop.products = %d;\n%s", int(products), schema))
	if err == nil {
		_, err = conn.Exec(ctx, "VACUUM ANALYZE categories, products, reviews")
	}
	if err != nil {
		return fmt.Errorf("loading the shop: %w", err)
	}
	return nil
}
