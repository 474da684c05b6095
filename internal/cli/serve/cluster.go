package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// A Cluster has the fields of package kube's Config, which only berm-kube links.
type Cluster struct {
	Home           string
	Namespace      string
	Classes        map[plan.Tier]string
	Image          string
	PullSecrets    []string
	GPU            string
	Overcommit     float64
	Lifetime       time.Duration
	Pending, Lease time.Duration
	AcceptRisk     bool
	Log            *slog.Logger
}

// A Connector joins a cluster and returns its tiers. leave must be called.
type Connector func(context.Context, Cluster) (tiers []tier.Tier, leave func(), err error)

func (s *serve) clusterFlags(cmd *cobra.Command) {
	fl, c := cmd.Flags(), &s.cluster
	fl.StringVar(&c.Namespace, "kube-namespace", "", "make each sandbox a pod in this `NAMESPACE`, of the cluster that KUBECONFIG names or that berm runs in")
	fl.StringVar(&c.Image, "kube-image", "", "berm's own `IMAGE`, of this version, from which a pod gets berm-guest")
	fl.StringArray("kube-class", nil, "the RuntimeClass for a tier, as `TIER=CLASS`; container has the default runtime, unless it is none")
	fl.StringArrayVar(&c.PullSecrets, "kube-pull-secret", nil, "pull images with the namespace's Secret of this `NAME`")
	fl.StringVar(&c.GPU, "kube-gpu", "nvidia.com/gpu", "the `RESOURCE` that a task with needs: [gpu] gets one of")
	fl.String("kube-pending", "", "let a pod wait this `TIME` for a node with room (default 30s)")
	fl.String("kube-lease", "", "have the cluster delete the pods of a server that has been gone for this `TIME` (default 2m)")
}

var (
	objectName   = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$`)
	resourceName = regexp.MustCompile(`^[-a-z0-9.]+/[-\w.]+$`)
)

func (s *serve) configureCluster(cmd *cobra.Command) (err error) {
	c := &s.cluster
	if !cmd.Flags().Changed("kube-namespace") {
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if strings.HasPrefix(f.Name, "kube-") {
				err = fmt.Errorf("--%s needs --kube-namespace", f.Name)
			}
		})
		return err
	} else if s.connect == nil {
		return local.ExecProgram(binaries.Kube)
	}
	c.Home, c.Overcommit, c.Lifetime, c.Log = s.Home, s.Overcommit, time.Duration(s.Policy.Limits.Lifetime), s.Log
	c.AcceptRisk, c.Pending, c.Lease = strings.TrimSpace(s.AcceptRisk) != "", 30*time.Second, 2*time.Minute
	if err := errors.Join(cli.ParseFlag(cmd, "kube-pending", (*policy.Duration)(&c.Pending), policy.ParseDuration),
		cli.ParseFlag(cmd, "kube-lease", (*policy.Duration)(&c.Lease), policy.ParseDuration)); err != nil {
		return err
	}
	switch _, err := image.Remote(s.Policy.Image, ""); {
	case !objectName.MatchString(c.Namespace) || strings.Contains(c.Namespace, "."):
		return fmt.Errorf("--kube-namespace %q is not a namespace's name", c.Namespace)
	case c.Image == "":
		return errhint.With(errors.New("--kube-image must name berm's own image"), "`make dist` builds it, for you to push to a registry that the cluster pulls from.")
	case strings.ContainsFunc(c.Image, unicode.IsSpace):
		return fmt.Errorf("--kube-image %q is not an image's name", c.Image)
	case c.GPU != "" && !resourceName.MatchString(c.GPU):
		return fmt.Errorf("--kube-gpu %q is not a device's resource, such as nvidia.com/gpu", c.GPU)
	case c.Lease < 4*time.Second:
		return errors.New("--kube-lease must be 4s or more")
	case err != nil:
		return err
	}
	classes, _ := cmd.Flags().GetStringArray("kube-class")
	c.Classes, err = parseClasses(classes)
	return err
}

func parseClasses(given []string) (map[plan.Tier]string, error) {
	classes := map[plan.Tier]string{plan.Container: ""}
	for _, pair := range given {
		name, class, _ := strings.Cut(pair, "=")
		switch on, err := plan.ParseTier(name); {
		case err != nil || on == "" || on == plan.WASM || !objectName.MatchString(class):
			return nil, fmt.Errorf("--kube-class %q must be container, gvisor or microvm, and then = and a RuntimeClass, as in gvisor=gvisor", pair)
		case class == "none":
			delete(classes, on)
		default:
			classes[on] = class
		}
	}
	if vm := classes[plan.MicroVM]; vm != "" && (vm == classes[plan.GVisor] || vm == classes[plan.Container]) {
		return nil, fmt.Errorf("--kube-class names %s for microvm, and for a weaker tier too", vm)
	} else if class := classes[plan.GVisor]; class != "" && class == classes[plan.Container] {
		return nil, errhint.With(fmt.Errorf("--kube-class names %s for gvisor, and for container too", class),
			`To run every task on gVisor: --kube-class container=none, or classes.container: "" in the chart's values`)
	}
	return classes, nil
}

// join returns at once if the sandboxes are this host's. leave must be called.
func (s *serve) join(ctx context.Context) (leave func(), err error) {
	if s.cluster.Namespace == "" {
		return func() {}, nil
	}
	s.Tiers, leave, err = s.connect(ctx, s.cluster)
	return leave, err
}
