package serve

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/server"
)

// A listenConfig is where a server listens, and how.
type listenConfig struct {
	address, certFile, keyFile string
	loopback                   bool
}

var domainName = regexp.MustCompile(`^([a-z0-9-]+\.)*[a-z][a-z0-9-]*(:\d{1,5})?$`)

func checkDomain(domain *string) error {
	given := *domain
	if *domain = strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(given), "*."), "."); given != "" && !domainName.MatchString(*domain) {
		return fmt.Errorf("--domain %q must be a name, perhaps with a port, as in sandboxes.example.com:8443", given)
	}
	return nil
}

// open returns the listener, and the URL by which this host's clients reach it.
func (d *listenConfig) open(c *server.Config) (_ net.Listener, url string, err error) {
	scheme := "http://"
	if (d.certFile == "") != (d.keyFile == "") {
		return nil, "", errors.New("--tls-cert and --tls-key go together")
	} else if d.certFile != "" {
		cert := &certificate{files: [2]string{d.certFile, d.keyFile}, log: c.Log}
		if err := cert.load(); err != nil {
			return nil, "", fmt.Errorf("can't use --tls-cert and --tls-key: %w", err)
		}
		scheme, c.TLS = "https://", &tls.Config{GetCertificate: cert.get}
	}
	if _, err := strconv.ParseUint(d.address, 10, 16); err == nil {
		d.address = "127.0.0.1:" + d.address
	} else if _, port, _ := net.SplitHostPort(d.address); port == "" { // an empty one would be every address
		return nil, "", fmt.Errorf("--listen %q must be HOST:PORT, as in 127.0.0.1:7376", d.address)
	}
	l, err := net.Listen("tcp", d.address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, "", errhint.With(fmt.Errorf("something else listens on %s", d.address), "Choose another port, with --listen.")
	} else if err != nil {
		return nil, "", err
	}
	bound := *l.Addr().(*net.TCPAddr)
	if d.loopback = bound.IP.IsLoopback(); bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	if c.TLS == nil || c.Domain == "" {
		return l, scheme + bound.String(), nil
	}
	// The certificate is for the name.
	if !strings.Contains(c.Domain, ":") && bound.Port != 443 {
		c.Domain += ":" + strconv.Itoa(bound.Port)
	}
	return l, scheme + c.Domain, nil
}

// A certificate follows its files, as a restart to renew it would end every sandbox.
type certificate struct {
	files [2]string
	log   *slog.Logger

	mu      sync.Mutex
	stamps  [2]int64
	current *tls.Certificate
}

func (c *certificate) load() error {
	var stamps [2]int64
	for i, name := range c.files {
		if info, err := os.Stat(name); err == nil {
			stamps[i] = info.ModTime().UnixNano()
		}
	}
	if c.current != nil && stamps == c.stamps {
		return nil
	}
	c.stamps = stamps
	chain, chainErr := os.ReadFile(c.files[0])
	key, err := os.ReadFile(c.files[1])
	if err = cmp.Or(chainErr, err); err != nil {
		return err
	}
	bom := []byte("\ufeff")
	pair, err := tls.X509KeyPair(bytes.TrimPrefix(chain, bom), bytes.TrimPrefix(key, bom))
	if err == nil {
		c.current = &pair
	}
	return err
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(); err != nil {
		c.log.Warn("the certificate has changed and can't be used, so the last one is", "error", err)
	}
	return c.current, nil
}
