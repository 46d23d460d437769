package bench

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
)

// untunedCases are workloads that were written for other purposes.
func untunedCases(Options) (cases []benchCase) {
	for _, test := range []string{"oltp_point_select", "oltp_read_only", "oltp_read_write"} {
		cases = append(cases, benchCase{
			name: "sysbench " + test, targets: oneHop, data: sysbenchData, writes: test == "oltp_read_write",
			run: func(ctx context.Context, t turn) (sample, error) {
				report, err := sysbench(ctx, t.port, database, test, "run", "--histogram", fmt.Sprint("--threads=", usualClients), fmt.Sprint("--time=", t.seconds))
				if err != nil {
					return sample{}, err
				}
				return readSysbench(report)
			},
		})
	}
	for _, name := range []string{"select-only", "simple-update", "tpcb-like"} {
		cases = append(cases, benchCase{
			name: "pgbench " + name, targets: oneHop, data: pgbenchData, writes: name != "select-only",
			run: pgbench{mode: simple, flags: []string{"--builtin", name}}.run,
		})
	}
	return append(cases, benchCase{name: "Django, 5% writes, 1 client", targets: oneHop, writes: true, warm: fillTail(django), run: django})
}

var sysbenchData = &dataset{"sysbench", func(ctx context.Context, _ *lab, conn *pgx.Conn) error {
	_, err := sysbench(ctx, int(conn.Config().Port), conn.Config().Database, "oltp_read_write", "prepare")
	if err == nil {
		_, err = conn.Exec(ctx, "VACUUM ANALYZE")
	}
	return err
}}

func sysbench(ctx context.Context, port int, database, test, command string, flags ...string) (string, error) {
	return output(ctx, "sysbench", slices.Concat([]string{test, "--db-driver=pgsql", "--pgsql-host=127.0.0.1", fmt.Sprint("--pgsql-port=", port),
		"--pgsql-user=" + localpg.Superuser, "--pgsql-db=" + database, "--table-size=100000"}, flags, []string{command})...)
}

var (
	sysbenchRate   = regexp.MustCompile(`transactions: +\d+ +\(([\d.]+) per sec`)
	sysbenchBucket = regexp.MustCompile(`(?m)^ *(\d+\.\d+) \|\** *(\d+)$`)
)

// readSysbench takes the percentiles from the histogram, which is in milliseconds.
func readSysbench(report string) (s sample, err error) {
	buckets := sysbenchBucket.FindAllStringSubmatch(report, -1)
	upTo := make([]float64, len(buckets)+1)
	for i, bucket := range buckets {
		n, _ := strconv.ParseFloat(bucket[2], 64)
		upTo[i+1] = upTo[i] + n
	}
	rank := func(share float64) time.Duration {
		i, _ := slices.BinarySearch(upTo[1:], share*upTo[len(buckets)])
		d, _ := time.ParseDuration(buckets[i][1] + "ms")
		return d
	}
	if len(buckets) > 0 {
		s.p50, s.p99 = rank(0.5), rank(0.99)
	}
	s.rate, err = findNumber(sysbenchRate, report)
	return s, err
}

func django(ctx context.Context, t turn) (sample, error) {
	program, err := assets.ReadFile("assets/orm.py")
	if err != nil {
		return sample{}, err
	}
	log, err := output(ctx, t.Python, "-c", string(program), strconv.Itoa(t.port), database, strconv.Itoa(t.seconds))
	if err != nil {
		return sample{}, err
	}
	latencies, err := microseconds(log, 0)
	if err != nil {
		return sample{}, err
	}
	return inSequence(latencies)
}
