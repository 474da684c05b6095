package server_test

import (
	"io"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/testenv"
	"github.com/berm-sandbox/berm/internal/tree"
)

func TestAVolumesFolderUnprivileged(t *testing.T) {
	testenv.RerunUnprivileged(t, "^TestAVolumesFolder$")
}

// A resume copies a volume into a sandbox that has run its workload.
func TestAVolumesFolder(t *testing.T) {
	for _, tier := range []plan.Tier{plan.Container, plan.GVisor} {
		t.Run(string(tier), func(t *testing.T) {
			t.Parallel()
			s, err := sandbox.Start(t.Context(), sandbox.Options{Home: t.TempDir(), Policy: policy.Default(), Tier: tier})
			testenv.Check(t, err)
			defer s.Close()
			replace := func(at string) error {
				_, err := s.ReplaceTree(t.Context(), "test", at, func(sink tree.Sink) error {
					if err := sink(tree.Entry{Path: ".", Kind: tree.Dir}, nil); err != nil {
						return err
					}
					return sink(tree.Entry{Path: "new"}, strings.NewReader("new"))
				})
				return err
			}
			run := func(script string) {
				p, err := s.Start(t.Context(), sandbox.Command{Args: []string{"sh", "-ec", script}, Stderr: t.Output()})
				testenv.Check(t, err)
				if result, err := p.Wait(); err != nil || result.ExitCode != 0 {
					t.Fatalf("%s gave %+v, %v", script, result, err)
				}
			}
			testenv.Check(t, replace("/mnt/work"))
			run("ln -s /etc /mnt/work/link; ln -s /mnt up; mkdir /mnt/work/shut; echo x >/mnt/work/shut/f; chmod 500 /mnt/work/shut")
			testenv.Refused(t, replace("/mnt/work/link"), "a link is in the way")
			testenv.Refused(t, replace("/home/user/up/work"), "a link is in the way")
			var got []string
			testenv.Check(t, s.WholeTree(t.Context(), "/mnt/work", "test", func(e tree.Entry, content io.Reader) error {
				got = append(got, e.Path)
				_, err := io.Copy(io.Discard, content)
				return err
			}))
			if strings.Join(got, " ") != ". link new shut shut/f" {
				t.Errorf("the tree is %q", got)
			}
			testenv.Check(t, replace("/mnt/work"))
			run(`test "$(ls -A /mnt/work)" = new; test -f /etc/passwd`)
		})
	}
}
