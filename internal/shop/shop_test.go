package shop_test

import (
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/shop"
)

func TestLoad(t *testing.T) {
	conn := pgtest.Connect(t, pgtest.Start(t, localpg.Options{}).URL("postgres", "postgres"))
	if err := shop.Load(t.Context(), conn, 0); err == nil {
		t.Error("an empty shop was accepted")
	}
	if err := shop.Load(t.Context(), conn, 0.05); err != nil {
		t.Fatal(err)
	}
	var products, fewest, most int
	err := conn.QueryRow(t.Context(), `SELECT count(*), min(n), max(n) FROM (
		SELECT count(r.id) AS n FROM products p LEFT JOIN reviews r ON r.product_id = p.id GROUP BY p.id) AS counts`).Scan(&products, &fewest, &most)
	if err != nil || products != 1000 || fewest != 20 || most != 20 {
		t.Errorf("%d products with %d to %d reviews (%v), want 1000 with 20", products, fewest, most, err)
	}
}
