//go:build redis

package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/child"
	"github.com/pgmemo/pgmemo/internal/localredis"
)

// checkFleet runs both writes and shared results through the site's Redis.
func checkFleet(t *testing.T, nodes []*member) {
	t.Helper()
	awaitServing(t, nodes...)
	checkWrites(t, nodes...)
	for i := range 10 {
		eventually(t, "a result is shared", func() bool {
			key := fmt.Append(nil, i, random())
			_, lease := nodes[0].Fetch(t.Context(), key, "", anyAge)
			nodes[0].publish(lease, "rows")
			shared, lease := nodes[1].Fetch(t.Context(), key, "", anyAge)
			lease.Abandon()
			return shared != nil && string(shared.Payload) == "rows"
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	s := newSite(t)
	must(t, command(t, redisClient(t, s.redis), "CONFIG", "SET", "repl-diskless-sync-delay", "0").Error())
	replica := redisClient(t, startRedis(t, localredis.Options{Config: []string{fmt.Sprint("replicaof 127.0.0.1 ", s.redis.Port)}}))
	eventually(t, "the replica is in step", func() bool {
		info, _ := command(t, replica, "INFO", "replication").ToString()
		return strings.Contains(info, "master_link_status:up")
	})
	sentinel := startRedis(t, localredis.Options{Sentinel: true, Config: []string{
		"requirepass watcher",
		fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1", s.redis.Port),
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 2000",
	}})
	s.url = sentinel.URL() + "?master_set=main&sentinel_password=watcher"
	nodes := s.fleet(2)
	checkFleet(t, nodes)
	must(t, s.redis.Kill())
	checkWrites(t, nodes...)
	checkFleet(t, nodes)
}

func TestCluster(t *testing.T) {
	s := newSite(t)
	var meet []string
	var ready []func() bool
	for _, slots := range [][]string{{"0", "5000"}, {"5001", "10000"}, {"10001", "16383"}} {
		bus, err := child.FreePort()
		must(t, err)
		server := startRedis(t, localredis.Options{Config: []string{"cluster-enabled yes", fmt.Sprint("cluster-port ", bus)}})
		client := redisClient(t, server)
		must(t, command(t, client, "CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]).Error())
		if meet == nil {
			meet, s.url = []string{"CLUSTER", "MEET", "127.0.0.1", fmt.Sprint(server.Port), fmt.Sprint(bus)}, server.URL()
		} else {
			must(t, command(t, client, meet...).Error())
		}
		ready = append(ready, func() bool {
			info, _ := command(t, client, "CLUSTER", "INFO").ToString()
			return strings.Contains(info, "cluster_state:ok")
		})
	}
	for _, holds := range ready {
		eventually(t, "the cluster is up", holds)
	}
	checkFleet(t, s.fleet(3))
}

func TestTLSAndPassword(t *testing.T) {
	s := newSite(t)
	certificate, private := selfSigned(t)
	server := startRedis(t, localredis.Options{
		TLS: true, Files: map[string][]byte{"cert.pem": certificate, "key.pem": private},
		Config: []string{
			"tls-cert-file cert.pem", "tls-key-file key.pem", "tls-auth-clients no", "user default off",
			"user pgmemo on >s3cr/t ~pgmemo:* &pgmemo:* +@connection +@pubsub +@scripting +get +set +del +pttl +role +cluster|slots +cluster|shards",
		},
	})
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, certificate, 0o600))
	for url, reason := range map[string]string{
		"rediss://pgmemo:s3cr%2Ft@" + server.Addr():                "certificate",
		"rediss://pgmemo:s3cr@" + server.Addr() + "?ca_file=" + ca: "WRONGPASS",
	} {
		if err := Ping(t.Context(), url); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("Ping gave %v, want %s", err, reason)
		}
		s.url = url
		m := s.start()
		eventually(t, "the status names "+reason, func() bool { return strings.Contains(m.Status().Reason, reason) })
		if strings.Contains(m.Status().Reason, "s3cr") {
			t.Error("the status shows the password")
		}
		m.stop()
	}
	s.url = "rediss://pgmemo:s3cr%2Ft@" + server.Addr() + "?ca_file=" + ca
	must(t, Ping(t.Context(), s.url))
	checkFleet(t, s.fleet(2))
}

func selfSigned(t *testing.T) (certificate, private []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err = x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
}

func TestBadOptionsAreRefusedWithoutThePassword(t *testing.T) {
	for _, opts := range []Options{
		{Redis: ""},
		{Redis: "http://127.0.0.1"},
		{Redis: "redis://user:hunter2/x@127.0.0.1"},
		{Redis: "redis://:hunter2@127.0.0.1/first"},
		{Redis: "rediss://:hunter2@127.0.0.1?ca_file=" + filepath.Join(t.TempDir(), "absent")},
		{Redis: "redis://:hunter2@127.0.0.1?ca_file=ca.pem"},
		{Redis: "redis://127.0.0.1", Lease: time.Millisecond},
		{Redis: "redis://127.0.0.1", Lease: time.Hour},
	} {
		if _, err := New(opts); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v", opts, err)
		}
	}
}
