package cgroup

import (
	"path/filepath"
	"strconv"
	"strings"
)

// Room returns how much memory there is for this process and its sandboxes, and how much of
// it is free or can be reclaimed: the host's, or less if a cgroup above the process says so.
func Room() (total, free int64) {
	text, _ := read("/proc", "meminfo") // if it can't be read, there is no room
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) > 1 && (f[0] == "MemTotal:" || f[0] == "MemAvailable:") {
			if kib, _ := strconv.ParseInt(f[1], 10, 64); f[0] == "MemTotal:" {
				total = kib << 10
			} else {
				free = kib << 10
			}
		}
	}
	own, _ := memberships("self")
	controller, limitFile, useFile, cacheKey := "", "memory.max", "memory.current", "inactive_file"
	if _, v1 := own["memory"]; v1 {
		controller, limitFile, useFile, cacheKey = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
	}
	top, dir := locate(controller, own[controller])
	for ; dir != "" && strings.HasPrefix(dir, top); dir = filepath.Dir(dir) {
		if limit := number(dir, limitFile, ""); limit > 0 && limit < total {
			total, free = limit, min(free, limit-number(dir, useFile, "")+number(dir, "memory.stat", cacheKey))
		}
	}
	return total, max(free, 0)
}
