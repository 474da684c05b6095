package netrules

import (
	"flag"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

func route(t testing.TB, text, host string, port int) (*policy.Policy, *Route, *Denial) {
	p, err := policy.Parse("test", []byte(text))
	h, hostErr := policy.ParseHost(host)
	if err != nil || hostErr != nil {
		t.Fatal(err, hostErr)
	}
	r, d := Connect(p, h, port)
	return p, r, d
}

// Each row is a range's first and last address, and the classes just outside it.
func TestEachBoundaryOfTheAddressTable(t *testing.T) {
	t.Parallel()
	for _, c := range [][5]string{
		{"-", "0.0.0.0", reserved, "0.255.255.255", public},
		{public, "10.0.0.0", "private", "10.255.255.255", public},
		{public, "100.64.0.0", "shared", "100.127.255.255", public},
		{"shared", "100.100.100.200", forbidden, "100.100.100.200", "shared"},
		{public, "127.0.0.0", "loopback", "127.255.255.255", public},
		{public, "168.63.129.16", forbidden, "168.63.129.16", public},
		{public, "169.254.0.0", forbidden, "169.254.255.255", public},
		{public, "172.16.0.0", "private", "172.31.255.255", public},
		{public, "192.0.0.0", reserved, "192.0.0.255", public},
		{reserved, "192.0.0.192", forbidden, "192.0.0.192", reserved},
		{public, "192.0.2.0", reserved, "192.0.2.255", public},
		{public, "192.88.99.0", reserved, "192.88.99.255", public},
		{public, "192.168.0.0", "private", "192.168.255.255", public},
		{public, "198.18.0.0", reserved, "198.19.255.255", public},
		{public, "198.51.100.0", reserved, "198.51.100.255", public},
		{public, "203.0.113.0", reserved, "203.0.113.255", public},
		{public, "224.0.0.0", "multicast", "239.255.255.255", reserved},
		{"multicast", "240.0.0.0", reserved, "255.255.255.255", "-"},
		{reserved, "::1", "loopback", "::1", reserved},
		{reserved, "64:ff9b:1::", disguised, "64:ff9b:1:ffff:ffff:ffff:ffff:ffff", reserved},
		{reserved, "2000::", public, "2000:ffff:ffff:ffff:ffff:ffff:ffff:ffff", disguised},
		{public, "2001::", disguised, "2001:0:ffff:ffff:ffff:ffff:ffff:ffff", reserved},
		{disguised, "2001:1::", reserved, "2001:1ff:ffff:ffff:ffff:ffff:ffff:ffff", public},
		{public, "2001:db8::", reserved, "2001:db8:ffff:ffff:ffff:ffff:ffff:ffff", public},
		{public, "2002::", disguised, "2002:ffff:ffff:ffff:ffff:ffff:ffff:ffff", public},
		{public, "3fff::", reserved, "3fff:fff:ffff:ffff:ffff:ffff:ffff:ffff", public},
		{reserved, "3fff:1000::", public, "3fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", reserved},
		{reserved, "fc00::", "private", "fdff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", reserved},
		{"private", "fd00:ec2::254", forbidden, "fd00:ec2::254", "private"},
		{"private", "fd20:ce::254", forbidden, "fd20:ce::254", "private"},
		{reserved, "fe80::", forbidden, "febf:ffff:ffff:ffff:ffff:ffff:ffff:ffff", reserved},
		{reserved, "ff00::", "multicast", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", "-"},
	} {
		first, last := netip.MustParseAddr(c[1]), netip.MustParseAddr(c[3])
		for i, a := range []netip.Addr{first.Prev(), first, last, last.Next()} {
			want := []string{c[0], c[2], c[2], c[4]}[i]
			spellings := []netip.Addr{a}
			if a.Is4() {
				spellings = append(spellings, netip.MustParseAddr("::ffff:"+a.String()), netip.MustParseAddr("64:ff9b::"+a.String()))
			}
			for _, a := range spellings {
				if a.IsValid() && classOf(a, nil) != want {
					t.Errorf("%s is %q, want %q", a, classOf(a, nil), want)
				}
			}
		}
	}
}

func TestOnlyThePolicyOpensAnInternalAddress(t *testing.T) {
	t.Parallel()
	own := []netip.Addr{netip.MustParseAddr("11.0.0.1")}
	const text = `network: {allow: [a.test, {host: b.test, address: 10.0.0.7}, "10.1.0.0/16", "10.2.0.0/16:22"]}`
	for _, c := range [][3]string{
		{"a.test", "11.0.0.2", ""}, {"a.test", "11.0.0.1", "own"}, {"a.test", "::ffff:11.0.0.1", "own"}, {"a.test", "10.0.0.7", "private"},
		{"b.test", "10.0.0.7", ""}, {"a.test", "10.1.2.3", ""}, {"a.test", "10.2.2.3", "private"}, {"10.1.2.3", "10.1.2.3", ""},
		{"a.test", "169.254.169.254", "metadata"}, {"a.test", "fe80::1%eth0", "metadata"}, {"a.test", "2002:a01:203::", "IPv6"},
	} {
		p, r, _ := route(t, text, c[0], 443)
		if d := r.Admit(p, netip.MustParseAddr(c[1]), own); (d == nil) != (c[2] == "") || d != nil && !strings.Contains(d.Reason, c[2]) {
			t.Errorf("%v gives %+v", c, d)
		}
	}
}

func TestAnOpenRuleDoesNotWidenAPinnedOne(t *testing.T) {
	t.Parallel()
	_, r, _ := route(t, `network: {allow: ["*.corp.test", {host: db.corp.test, address: 10.0.0.7, methods: [GET]}]}`, "db.corp.test", 443)
	_, get := r.Request(Request{Method: "GET", Path: "/"})
	if _, post := r.Request(Request{Method: "POST", Path: "/"}); get != nil || post == nil || r.Address.String() != "10.0.0.7" {
		t.Errorf("got %v, %v, %+v", get, post, r)
	}
}

func TestAWildcardCoversWhatIsBelowIt(t *testing.T) {
	t.Parallel()
	name := rapid.StringMatching(`[ab]{1,2}(\.[ab]{1,2}){0,3}`)
	rapid.Check(t, func(rt *rapid.T) {
		zone, host, port := name.Draw(rt, "zone"), name.Draw(rt, "host"), rapid.SampledFrom([]int{80, 81, 443}).Draw(rt, "port")
		_, _, d := route(t, fmt.Sprintf(`network: {allow: ["*.%s"]}`, zone), host, port)
		if want := regexp.MustCompile(`^.+\.`+regexp.QuoteMeta(zone)+`$`).MatchString(host) && port != 81; want != (d == nil) {
			rt.Errorf("the denial is %v", d)
		}
	})
}

func TestPatternsMatchAsRegularExpressionsDo(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`(/(\*\*|\*?[ab]\*?[ab]?|\*)){1,4}`).Draw(t, "pattern")
		path := rapid.StringMatching(`(/[ab]{1,3}){0,5}`).Draw(t, "path")
		model := strings.NewReplacer("/**", "(/[^/]+)*", "*", "[^/]*").Replace(pattern)
		segments, ambiguity := normalise(path + "/")
		if got := matches(split(pattern), segments); ambiguity != "" || got != regexp.MustCompile("^"+model+"$").MatchString(path) {
			t.Errorf("got %v, %q", got, ambiguity)
		}
	})
}

func TestAnEscapedSlashPassesIfEveryReadingMatches(t *testing.T) {
	t.Parallel()
	_, r, _ := route(t, `network: {allow: [{host: a.test, paths: ["/npm/**", "/one/*", "/two/*/*", "/projects/acme%2Fapp/**"]}]}`, "a.test", 443)
	for path, want := range map[string]bool{
		"/npm/@acme%2fkit": true, "/npm/@acme%2Fkit/-/kit.tgz": true, "/projects/acme%2fapp/issues": true, "/one/a": true, "/two/a/b": true,
		"/npm%2f@acme": false, "%2fnpm/a": false, "/one/a%2fb": false, "/two/a%2fb": false, "/projects/acme/app/issues": false, "/projects/acme%2fother": false,
		"/npm/..%2fadmin": false, "/npm/a%2f..%2f..%2fadmin": false, "/npm/a%2f%2fb": false, "/npm/a%252fb": false, "/npm/a%5cb": false, "/npm/%%2f": false,
	} {
		if _, d := r.Request(Request{Method: "GET", Path: path}); (d == nil) != want {
			t.Errorf("%s gives %+v", path, d)
		}
	}
}

const shop = `network: {allow: [shop.test]}
actions:
  - {name: refund, host: shop.test, methods: [POST], paths: [/v1/refunds], max_calls: 1}
  - {name: anything, host: shop.test}`

func TestNoSpellingEscapesAnAction(t *testing.T) {
	t.Parallel()
	_, r, _ := route(t, shop, "shop.test", 443)
	passed := 0
	rapid.Check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "part") }
		slash := func() string {
			return pick("/", "/", "/", "//", "/./", "/x/../", "/%2e/", "%2f", `\`, "/x/%2E%2E/", ";a/")
		}
		path := "/" + pick("v1", "V1", "%761") + slash() + pick("refunds", "Refunds", "%72efunds", "%2572efunds", "refund%C5%BF") +
			pick("", "", "/", "//", "/.", ".json", ".", "%20", "%00", ";x", "%3F", "%23")
		if g, d := r.Request(Request{Method: pick("POST", "POST", "post"), Path: path}); d == nil && len(g.Actions) != 2 {
			t.Errorf("%s passes uncounted", path)
		} else if d == nil {
			passed++
		}
	})
	if passed == 0 {
		t.Error("nothing passed at all")
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/a/b", "/a/../b", "/a/%2e%2e", "*", "/a/%", "/"} {
		f.Add(seed)
	}
	_, r, _ := route(f, `network: {allow: [{host: a.test, paths: ["/a/**"]}]}`, "a.test", 443)
	f.Fuzz(func(t *testing.T, raw string) {
		if _, d := r.Request(Request{Method: "GET", Path: raw}); d == nil {
			plain, err := url.PathUnescape(raw)
			testenv.Check(t, err)
			if !strings.HasPrefix(path.Clean(strings.ReplaceAll(plain, `\`, "/"))+"/", "/a/") {
				t.Errorf("%q was allowed", raw)
			}
		}
	})
}
