// Command berm-kube is `berm serve` with Kubernetes' client. berm becomes it for
// --kube-namespace, so that no other command pays for that library.
package main

import (
	"context"
	"os"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/cli/served"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/tier/kube"
)

func main() {
	served.Connect = func(ctx context.Context, config served.Cluster) ([]tier.Tier, func(), error) {
		c, err := kube.Connect(ctx, kube.Config(config))
		if err != nil {
			return nil, nil, err
		}
		return c.Tiers(), c.Close, nil
	}
	os.Exit(cli.Main(os.Args[1:], served.Commands()...))
}
