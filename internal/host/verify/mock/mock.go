// Package mock is the outside world, on loopback, for tests, benchmarks and examples:
// a package index, an npm registry, a Debian archive, a git server, a payments API and
// more, under any host name. Of what berm ships, only `berm verify` uses it, in its sealed namespace.
package mock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Token is the credential that the mock's private routes want.
const Token = "mock/7Hq2+vN9xKd4Lr8TzW3yBc"

// A World serves HTTP and HTTPS.
type World struct {
	// CA is the certificate, in PEM, that verifies it.
	CA []byte
	// Log, if not nil, hears of each request. Set it before the first.
	Log func(Request)

	dir    string
	key    *ecdsa.PrivateKey
	root   *x509.Certificate
	server *http.Server

	mu   sync.Mutex
	seen []Request
}

// A Request is one that arrived.
type Request struct {
	Method, Host, Target, Proto string
	Header                      http.Header
}

// New makes a world that keeps its files in dir.
func New(dir string) (w *World, err error) {
	w = &World{dir: dir}
	if w.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	w.root = &x509.Certificate{Subject: pkix.Name{CommonName: "mock"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	der, err := x509.CreateCertificate(rand.Reader, w.root, w.root, w.key.Public(), w.key)
	if err == nil {
		w.root, err = x509.ParseCertificate(der)
	}
	w.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	routes := w.routes()
	w.server = &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			seen := Request{r.Method, r.Host, r.RequestURI, r.Proto, r.Header.Clone()}
			w.mu.Lock()
			w.seen = append(w.seen, seen)
			w.mu.Unlock()
			if w.Log != nil {
				w.Log(seen)
			}
			routes.ServeHTTP(rw, r)
		})}
	w.server.Protocols.SetHTTP1(true)
	w.server.Protocols.SetHTTP2(true)
	w.server.Protocols.SetUnencryptedHTTP2(true)
	return w, err
}

// TLS returns what a server needs to be verified by [World.CA], as whichever name is asked for.
func (w *World) TLS() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "mock server"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			NotBefore: w.root.NotBefore, NotAfter: w.root.NotAfter}
		if hello.ServerName != "" {
			leaf.DNSNames = []string{hello.ServerName}
		}
		der, err := x509.CreateCertificate(rand.Reader, leaf, w.root, w.key.Public(), w.key)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: w.key}, err
	}}
}

// Listen serves on a port of 127.0.0.1, or on any if that is 0, and returns it.
func (w *World) Listen(port int, secure bool) (int, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return 0, err
	}
	if secure {
		config := w.TLS()
		config.NextProtos = []string{"h2", "http/1.1"}
		go w.server.Serve(tls.NewListener(l, config)) //nolint:errcheck // it ends with Close
	} else {
		go w.server.Serve(l) //nolint:errcheck // it ends with Close
	}
	return l.Addr().(*net.TCPAddr).Port, nil
}

// Close stops the world.
func (w *World) Close() error { return w.server.Close() }

// Seen returns the requests so far.
func (w *World) Seen() []Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}
