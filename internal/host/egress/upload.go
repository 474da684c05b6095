package egress

import (
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// An uploadGrants is what one gateway has been granted of the upload limit. Only serve uses it.
type uploadGrants struct {
	total int64
	// failure is why the last grant couldn't be made, if the limit was not the reason.
	failure error
}

func (n *Network) grantUpload(g *uploadGrants, wanted int64) *gatewayrpc.Answer {
	var granted int64
	granted, g.failure = n.budgets.TakeUpload(wanted, int64(n.Policy.Limits.Upload))
	g.total += granted
	return &gatewayrpc.Answer{Upload: granted}
}

// returnUpload takes the gateway's word for what it didn't use, up to what it was granted.
func (n *Network) returnUpload(g *uploadGrants, unused int64) {
	if unused = min(unused, g.total); unused > 0 {
		g.total -= unused
		_ = n.budgets.ReturnUpload(unused) // else it stays taken
	}
}

// explain corrects a refusal that blames the limit for a grant that failed.
func (g *uploadGrants) explain(r *gatewayrpc.Refused) *gatewayrpc.Refused {
	if r.Limit == "upload" && g.failure != nil {
		r.Reason, r.Limit = "the count of what was uploaded can't be kept: "+g.failure.Error(), ""
	}
	return r
}
