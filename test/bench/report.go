package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

func printHost(peers ...peer) {
	find := func(path, pattern string) string {
		text, _ := os.ReadFile(path)
		if match := regexp.MustCompile("(?m)" + pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	memory, _ := sumFields("/proc/meminfo", "MemTotal")
	cgroups, account := "v1", "an ordinary user"
	if cgroupV2() {
		cgroups = "v2"
	}
	if os.Geteuid() == 0 {
		account = "root"
	}
	fmt.Print("## The machine\n\n")
	fmt.Printf("- %s, %d cores, %.0f GiB\n", find("/proc/cpuinfo", `^model name\s*: (.*)`), runtime.NumCPU(), float64(memory)/(1<<20))
	fmt.Printf("- %s, Linux %s, cgroup %s, as %s\n",
		find("/etc/os-release", `^PRETTY_NAME="(.*)"`), find("/proc/sys/kernel/osrelease", `(.+)`), cgroups, account)
	fmt.Printf("- load average %s at the start\n", find("/proc/loadavg", `^(\S+)`))
	for _, p := range peers {
		fmt.Printf("- %s\n", p.version)
	}
}

func heading(text string) { paragraph("## %s", text) }

func paragraph(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

func header(cells ...string) {
	fmt.Println()
	row(cells...)
	fmt.Printf("|---|%s\n", strings.Repeat("--:|", len(cells)-1))
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func target(what string, met bool) {
	verdict := "met"
	if !met {
		verdict = "**missed**"
	}
	paragraph("berm's target, %s: %s.", what, verdict)
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1000) }

func mib(kib int64) string { return fmt.Sprintf("%.2f", float64(kib)/1024) }

func ratio[T ~int64](a, b T) string {
	if a <= 0 || b <= 0 {
		return "n/a"
	}
	return fmt.Sprintf("%.2f", float64(a)/float64(b))
}
