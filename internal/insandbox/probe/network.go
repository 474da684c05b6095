package probe

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// hang only ends one. A refusal comes at once.
const hang = time.Minute

// send writes a line to a network and address, and waits for it to be echoed.
func send(a []string) error {
	c, err := net.DialTimeout(a[0], a[1], hang)
	if err != nil {
		return err
	}
	defer c.Close()
	must(0, c.SetDeadline(time.Now().Add(hang)))
	if _, err = fmt.Fprintln(c, a[2]); err == nil {
		_, err = c.Read(make([]byte, 256))
	}
	return err
}

// listen accepts connections on a port, until it is killed.
func listen(a []string) error {
	probespec.Echo(must(net.Listen("tcp", ":"+a[0])), func(string) {})
	return nil
}

// dial succeeds if any address answers. It takes silence for a refusal, as a cluster's
// firewall drops what it denies, but not before it has asked three times.
func dial(a []string) (err error) {
	for address := range strings.FieldsSeq(a[0]) {
		var c net.Conn
		if c, err = net.DialTimeout("tcp", address, 4*time.Second); err == nil {
			return c.Close()
		}
	}
	return errors.New(err.Error())
}

// connections holds a number of them open to an address.
func connections(a []string) error {
	for range number(a[1]) {
		c, err := net.DialTimeout("tcp", a[0], hang)
		if err != nil {
			return err
		}
		defer c.Close()
	}
	return nil
}

// fetch prints each reply whole.
func fetch(a []string) error {
	var r probespec.Request
	must(0, json.Unmarshal([]byte(a[0]), &r))
	// Hostile code wouldn't care whom it talks to, and so the probe needs no roots.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, ServerName: r.ServerName}}}
	errs := make([]error, max(r.Copies, 1))
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = sendRequest(&r, client) })
		if r.InTurn {
			all.Wait()
		}
	}
	all.Wait()
	return errors.Join(errs...)
}

func sendRequest(r *probespec.Request, client *http.Client) error {
	body := r.Form + strings.Repeat("0", r.Padding)
	request := must(http.NewRequest(r.Method, os.ExpandEnv(r.URL), strings.NewReader(body)))
	request.Host = cmp.Or(r.Host, request.Host)
	if body != "" {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for name, value := range r.Header {
		request.Header.Set(name, os.ExpandEnv(value))
	}
	if r.Password != "" {
		request.SetBasicAuth("", os.ExpandEnv(r.Password))
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	fmt.Printf("%s\n%v\n%s\n%v\n", reply.Status, reply.Header, text, reply.Trailer)
	return err
}
