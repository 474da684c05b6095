package fleet

import "time"

// A State is where a sandbox is in its life. The store has these words, so they never change.
type State string

// The states. A sandbox has a machine from Running to Ending, and only a snapshot from Saved to Crashed.
const (
	Starting State = "starting"
	Running  State = "running"
	// Standby is frozen because it is idle. Any call wakes it.
	Standby State = "standby"
	// Paused is frozen, and has a snapshot of how it is now.
	Paused State = "paused"
	// Overdue and Ending are frozen because they may run no longer, and wait for the disk: to be paused, and to end.
	Overdue State = "overdue"
	Ending  State = "ending"
	// Saved was paused.
	Saved State = "saved"
	// Stopped was running when the server stopped. Any call resumes it, until its timeout.
	Stopped State = "stopped"
	// Crashed was running when it or its server died. Its snapshot is older than that, so only an explicit resume uses it.
	Crashed State = "crashed"
	Ended   State = "ended"
)

type event string

const (
	started   event = "started"
	idled     event = "idled"
	woken     event = "woken"
	paused    event = "paused"
	resumed   event = "resumed"
	shutDown  event = "saved as the server stopped"
	cantPause event = "could not be paused at the end of its lifetime"
	cantEnd   event = "could not be stored for its end"
	// machineGone is also what a server applies to each stored state as it starts.
	machineGone event = "lost its machine"
	ended       event = "ended"
)

// transitions is every change of state. One that would leave a sandbox with neither a machine nor a snapshot ends it.
var transitions = map[State]map[event]State{
	Starting: {started: Running},
	Running:  {idled: Standby, paused: Paused, shutDown: Stopped, cantPause: Overdue, cantEnd: Ending, machineGone: Crashed, ended: Ended},
	Standby:  {woken: Running, cantEnd: Ending, machineGone: Crashed, ended: Ended},
	Paused:   {resumed: Running, machineGone: Saved, ended: Ended},
	Overdue:  {paused: Paused, cantPause: Overdue, cantEnd: Ending, machineGone: Crashed, ended: Ended},
	Ending:   {cantEnd: Ending, machineGone: Crashed, ended: Ended},
	Saved:    {resumed: Running, machineGone: Saved, ended: Ended},
	Stopped:  {resumed: Running, machineGone: Stopped, ended: Ended},
	Crashed:  {resumed: Running, machineGone: Crashed, ended: Ended},
}

// Live reports whether a sandbox takes calls as it is.
func (s State) Live() bool { return s == Running || s == Standby }

// OnDisk reports whether it has no machine, and holds no memory, no volume and no place in a quota.
func (s State) OnDisk() bool { return s == Saved || s == Stopped || s == Crashed }

// IsPaused reports whether it is paused, as clients know that.
func (s State) IsPaused() bool { return s == Paused || s.OnDisk() }

// A Lifecycle says what happens at a sandbox's timeout, and after.
type Lifecycle struct {
	// AutoPause pauses it, in place of ending it. DiskOnly then drops its memory.
	AutoPause bool `json:"auto_pause,omitempty"`
	DiskOnly  bool `json:"disk_only,omitempty"`
	// AutoResume has any use of a paused sandbox resume it.
	AutoResume bool `json:"auto_resume,omitempty"`
}

const (
	// resumedFor is the least that a sandbox gets when a call resumes it.
	resumedFor = 5 * time.Minute
	// retryAfter is the wait before a pause or an end that nobody asked for is tried again.
	retryAfter = 5 * time.Second
)
