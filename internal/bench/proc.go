package bench

import (
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/prometheus/procfs"
)

func peakRSS(pid int) (int64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return int64(status.VmHWM), err
}

// cpuTime adds up what the processes have used so far.
func cpuTime(pids []int) (total time.Duration, err error) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		stat, err := process.Stat()
		if err != nil {
			return 0, fmt.Errorf("reading CPU time: %w", err)
		}
		total += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return total, nil
}

func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		return string(m[1])
	}
	return "unknown processor"
}
