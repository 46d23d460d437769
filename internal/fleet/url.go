package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/redis/rueidis"
)

// Ping reports whether the Redis at that URL answers.
func Ping(ctx context.Context, address string) error {
	option, err := parseRedisURL(address)
	if err != nil {
		return fmt.Errorf("the fleet's Redis URL: %w", err)
	}
	client, err := rueidis.NewClient(option)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Do(ctx, client.B().Ping().Build()).Error()
}

func parseRedisURL(address string) (option rueidis.ClientOption, err error) {
	// Errors of both parsers quote parts of the URL, which may be parts of its password.
	malformed := errors.New("it must look like redis://user:password@host:6379/0, with special characters percent-encoded")
	u, err := url.Parse(address)
	if err != nil {
		return option, malformed
	}
	if option, err = rueidis.ParseURL(address); err != nil {
		return option, malformed
	}
	if err := configureTLS(option.TLSConfig, u.Query().Get("ca_file")); err != nil {
		return option, err
	}
	option.Sentinel.TLSConfig = option.TLSConfig
	option.Sentinel.Username, option.Sentinel.Password = u.Query().Get("sentinel_username"), u.Query().Get("sentinel_password")
	option.Dialer.Timeout = cmp.Or(option.Dialer.Timeout, 2*time.Second)
	option.Sentinel.Dialer = option.Dialer
	option.ClientName = cmp.Or(option.ClientName, "pgmemo")
	option.DisableCache, option.DisableRetry, option.PipelineMultiplex = true, true, -1
	option.ReadBufferEachConn, option.WriteBufferEachConn = 64<<10, 64<<10
	return option, nil
}

func configureTLS(config *tls.Config, caFile string) error {
	if config == nil {
		if caFile != "" {
			return errors.New("ca_file needs the scheme rediss://")
		}
		return nil
	}
	// Sentinels and clusters name further hosts, and each is verified under its own name.
	config.ServerName = ""
	if caFile == "" {
		return nil
	}
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(certificates) {
		return fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return nil
}
