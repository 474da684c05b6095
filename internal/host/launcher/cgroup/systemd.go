package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// findSystemd returns the socket of this user's systemd, and its cgroup.
func findSystemd() (socket, manager string, err error) {
	sockets := []string{"/run/dbus/system_bus_socket", "/run/systemd/private"}
	if uid := os.Geteuid(); uid != 0 {
		dir := fmt.Sprint("/run/user/", uid)
		sockets = []string{dir + "/bus", dir + "/systemd/private"}
		manager = fmt.Sprintf("user.slice/user-%d.slice/user@%d.service", uid, uid)
	}
	for _, socket := range sockets {
		// Root in a user namespace doesn't own the system's socket, and would be refused.
		var info unix.Stat_t
		if unix.Stat(socket, &info) == nil && int(info.Uid) == os.Geteuid() {
			return socket, manager, nil
		}
	}
	return "", "", errors.New("this account has no systemd session that could delegate a cgroup")
}

// enterScope moves the process into a new scope, and into a cgroup below that.
// The scope holds the sandbox alone, so that a program that uses berm as a
// library stays in its own unit.
func (g *Group) enterScope(ctx context.Context, pid int) error {
	unit := g.name + ".scope"
	if err := startScope(ctx, g.parent.systemd, unit, pid); err != nil {
		return fmt.Errorf("asking systemd for a cgroup: %w", err)
	}
	in, err := memberships(strconv.Itoa(pid))
	if err != nil {
		return err
	}
	if !strings.HasSuffix(in[""], "/"+unit) {
		return fmt.Errorf("systemd started %s, but left the sandbox in %s", unit, in[""])
	}
	// The scope's own limits are systemd's, and it would reset them on a reload.
	scope := g.parent.v2 + in[""]
	g.v2 = scope + "/sandbox"
	if err := os.Mkdir(g.v2, 0o755); err != nil {
		return err
	}
	if err := write(g.v2, "cgroup.procs", strconv.Itoa(pid)); err != nil {
		return err
	}
	return enableControllers(scope)
}

func startScope(ctx context.Context, socket, unit string, pid int) error {
	conn, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dialBus(ctx, socket) })
	if err != nil {
		return err
	}
	defer conn.Close()
	set := func(name string, value any) systemd.Property {
		return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
	}
	properties := []systemd.Property{
		systemd.PropDescription("berm sandbox"), systemd.PropPids(uint32(pid)),
		set("Delegate", true), set("TasksMax", ^uint64(0)), set("CollectMode", "inactive-or-failed"),
		set("OOMPolicy", "continue"),
	}
	done := make(chan string, 1)
	if _, err = conn.StartTransientUnitContext(ctx, unit, "fail", properties, done); err != nil {
		// An older systemd has no OOMPolicy for scopes, and never stops one for that.
		_, err = conn.StartTransientUnitContext(ctx, unit, "fail", properties[:len(properties)-1], done)
	}
	if err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("starting %s: %s", unit, result)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func dialBus(ctx context.Context, socket string) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	if err == nil && !strings.HasSuffix(socket, "/private") { // that one is systemd itself, with no bus
		err = conn.Hello()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
