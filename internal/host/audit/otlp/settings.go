package otlp

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	resourcepb "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	"golang.org/x/net/http/httpguts"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/version"
)

const prefix = "OTEL_EXPORTER_OTLP_"

// settings are the standard variables. An SDK would log a bad value and go on
// with the default; here it is an error. No error quotes a URL or a header.
type settings func(string) string

// get prefers the variable for logs to the general one, and also returns the name of the one that it used.
func (s settings) get(option string) (name, value string) {
	if name = prefix + "LOGS_" + option; s(name) == "" {
		name = prefix + option
	}
	return name, strings.TrimSpace(s(name))
}

func newClient(endpoint string, s settings) (*client, error) {
	c := &client{header: http.Header{"User-Agent": {"berm/" + version.String()}}, encoding: protobufEncoding}
	var err error
	if c.url, err = s.url(endpoint); err != nil {
		return nil, err
	}
	if err := s.addHeaders(c.header); err != nil {
		return nil, err
	}
	switch name, value := s.get("PROTOCOL"); strings.ToLower(value) {
	case "", "http/protobuf":
	case "http/json":
		c.encoding = jsonEncoding
	default:
		return nil, errhint.With(fmt.Errorf("%s is '%s', and berm speaks only http/protobuf and http/json", name, quote(value)), checkEndpoint)
	}
	c.header.Set("Content-Type", c.encoding.mediaType)
	switch name, value := s.get("COMPRESSION"); strings.ToLower(value) {
	case "", "none":
	case "gzip":
		c.gzip = true
		c.header.Set("Content-Encoding", "gzip")
	default:
		return nil, fmt.Errorf("%s must be gzip or none, not '%s'", name, quote(value))
	}
	name, value := s.get("TIMEOUT")
	timeout, err := strconv.ParseUint(cmp.Or(value, "10000"), 10, 31)
	if err != nil {
		return nil, fmt.Errorf("%s must be a number of milliseconds, not '%s'", name, quote(value))
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	c.http = &http.Client{Transport: transport, Timeout: time.Duration(timeout) * time.Millisecond,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	transport.TLSClientConfig, err = s.tls()
	return c, err
}

func (s settings) url(endpoint string) (*url.URL, error) {
	name := "--endpoint"
	if endpoint == "" {
		name, endpoint = s.get("ENDPOINT")
	}
	if endpoint == "" {
		return nil, errhint.With(errors.New("no collector was named, and berm assumes none"),
			"Give --endpoint URL, or set "+prefix+"ENDPOINT.", "To see what would be sent: berm audit export --dry-run")
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, fmt.Errorf("%s must be a URL that starts with http:// or https://, such as http://127.0.0.1:4318", name)
	}
	if u.User != nil {
		return nil, errhint.With(fmt.Errorf("%s has a user or a password in it", name), "Put the credential in "+prefix+"HEADERS, as Authorization=Basic%20…")
	}
	if name != prefix+"LOGS_ENDPOINT" {
		u.Path = cmp.Or(u.Path, "/")
		u = u.JoinPath("v1/logs")
	}
	return u, nil
}

func (s settings) addHeaders(header http.Header) error {
	name, value := s.get("HEADERS")
	pairs, err := parsePairs(name, value)
	for key, value := range pairs {
		if !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s has a character that HTTP doesn't allow in a header", name)
		}
		header.Set(key, value)
	}
	return err
}

// parsePairs reads key=value,key=value, whose values are percent-encoded.
func parsePairs(name, text string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, item := range strings.Split(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		key, value, ok := strings.Cut(item, "=")
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if key = strings.TrimSpace(key); !ok || key == "" || err != nil {
			return nil, errhint.With(fmt.Errorf("item %d of %s is not NAME=VALUE", i+1, name), "In a value, write a comma as %2C and a percent sign as %25.")
		}
		pairs[key] = value
	}
	return pairs, nil
}

func (s settings) tls() (*tls.Config, error) {
	config := &tls.Config{}
	if name, file := s.get("CERTIFICATE"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %s has no certificate in PEM", name, file)
		}
	}
	certName, cert := s.get("CLIENT_CERTIFICATE")
	keyName, key := s.get("CLIENT_KEY")
	if (cert == "") != (key == "") {
		return nil, fmt.Errorf("%s and %s must be set together", certName, keyName)
	} else if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", certName, keyName, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// newResource says where the events come from.
func newResource(s settings) (*resourcepb.Resource, error) {
	const variable = "OTEL_RESOURCE_ATTRIBUTES"
	facts, err := parsePairs(variable, s(variable))
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // left out if there is none
	facts["host.name"] = cmp.Or(facts["host.name"], host)
	facts["service.name"] = cmp.Or(s("OTEL_SERVICE_NAME"), facts["service.name"], "berm")
	var list attributes
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		list.addText(key, facts[key])
	}
	return &resourcepb.Resource{Attributes: list}, nil
}
