package egress

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
)

// A proxy is the operator's. berm speaks to it itself, so that the gateway gets only
// the finished tunnel, and never the proxy's password.
type proxy struct {
	address, authorization string
	choose                 func(*url.URL) (*url.URL, error)
}

func proxyURL() string { return cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")) }

// Proxied reports whether connections would go through a proxy of the operator's.
func Proxied() bool { return proxyURL() != "" }

func findProxy() (*proxy, error) {
	given := proxyURL()
	if given == "" {
		return nil, nil
	}
	if !strings.Contains(given, "://") {
		given = "http://" + given
	}
	u, err := url.Parse(given)
	if err != nil || u.Scheme != "http" || u.Hostname() == "" { // it isn't echoed, as it may hold a password
		return nil, errhint.With(errors.New("berm can't use the proxy in HTTPS_PROXY"), "Write it as http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT.")
	}
	p := &proxy{address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))}
	p.choose = (&httpproxy.Config{HTTPSProxy: given, NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))}).ProxyFunc()
	if password, _ := u.User.Password(); u.User != nil {
		p.authorization = "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)) + "\r\n"
	}
	return p, nil
}

// serves is false for loopback, and for what NO_PROXY has by name or by address.
func (p *proxy) serves(r *netrules.Route) bool {
	if p == nil {
		return false
	}
	for _, host := range []string{netrules.Endpoint(r.Host, r.Port), target(r)} {
		if chosen, _ := p.choose(&url.URL{Scheme: "https", Host: host}); chosen == nil {
			return false
		}
	}
	return true
}

// tunnel turns a connection to the proxy into one to target. It closes c if it fails.
func (p *proxy) tunnel(ctx context.Context, c *net.TCPConn, target string) error {
	stop := context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })
	_, err := fmt.Fprintf(c, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", target, p.authorization)
	// A byte at a time, as what follows the header is the gateway's to read.
	var head []byte
	for b := make([]byte, 1); err == nil && !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, b[0]) {
		if _, err = io.ReadFull(c, b); len(head) > 16<<10 {
			err = errors.New("its answer is too long")
		}
	}
	if status := append(strings.Fields(string(head)), "", ""); !stop() {
		err = ctx.Err()
	} else if err == nil && (!strings.HasPrefix(status[0], "HTTP/1.") || !strings.HasPrefix(status[1], "2")) {
		err = fmt.Errorf("it answered %.3q", status[1])
	}
	if err != nil {
		c.Close()
	}
	return err
}
