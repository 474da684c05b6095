package fleet

import (
	"encoding/json"

	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// A database is the fleet's store. Each description is sealed, as it holds a client's variables, headers and tokens.
type database struct{ *Fleet }

func (db database) put(d Description, durable bool) error {
	sealer, err := db.sealer()
	if err != nil {
		return err
	}
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	row := tenant.Sandbox{ID: d.ID, Tenant: d.Tenant, State: string(d.State), Sealed: sealer.Seal(nil, nil, text, []byte(d.Tenant+"/"+d.ID))}
	return wrapDiskError(db.DB.PutSandbox(row, d.Record, durable))
}

func (db database) remove(id string) error { return db.DB.RemoveSandbox(id) }

func (db database) list() (all []Description, _ error) {
	sealer, err := db.sealer()
	if err != nil {
		return nil, err
	}
	rows, err := db.DB.Sandboxes()
	for _, row := range rows {
		var d Description
		text, err := sealer.Open(nil, nil, row.Sealed, []byte(row.Tenant+"/"+row.ID))
		if err != nil || json.Unmarshal(text, &d) != nil || transitions[State(row.State)][machineGone] == "" {
			d = Description{damage: snapshot.Refuse("its row in server.db is damaged, or was made under another server.seed")}
		}
		d.ID, d.Tenant, d.State, d.Ports = row.ID, row.Tenant, State(row.State), db.ports(d.Request)
		all = append(all, d)
	}
	return all, err
}
