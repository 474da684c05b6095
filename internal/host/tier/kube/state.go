package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

func (s state) main() corev1.ContainerStatus {
	if i := slices.IndexFunc(s.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == mainContainer }); i >= 0 {
		return s.ContainerStatuses[i]
	}
	return corev1.ContainerStatus{}
}

func (s state) condition(kind corev1.PodConditionType, status corev1.ConditionStatus) (corev1.PodCondition, bool) {
	for _, c := range s.Conditions {
		if c.Type == kind && c.Status == status {
			return c, true
		}
	}
	return corev1.PodCondition{}, false
}

// over reports whether no process of the pod is left.
func (s state) over() bool {
	return s.gone || s.Phase == corev1.PodFailed || s.Phase == corev1.PodSucceeded || s.main().State.Terminated != nil
}

func (s state) outOfMemory() bool {
	ended := s.main().State.Terminated
	return ended != nil && ended.Reason == "OOMKilled"
}

// withClusterMessage joins the cluster's words, which a pod can have a hand in, to berm's.
func withClusterMessage(what string, said ...string) error {
	said = slices.DeleteFunc(said, func(s string) bool { return s == "" })
	return errors.New(termsafe.Line(fmt.Sprintf("%.1000s", strings.TrimSpace(strings.Join(append([]string{what}, said...), ": ")))))
}

// disruption says what the cluster has done to the pod, if anything.
func (s state) disruption() error {
	target, disrupted := s.condition(corev1.DisruptionTarget, corev1.ConditionTrue)
	switch {
	case s.Reason == "DeadlineExceeded":
		return errors.New("the pod reached its deadline, which runs on through a pause")
	case s.Reason == "Evicted":
		return withClusterMessage("the pod was evicted", s.Message)
	case disrupted:
		return withClusterMessage("the pod was evicted", cmp.Or(target.Message, target.Reason))
	case s.Phase == corev1.PodFailed && s.Reason != "":
		return withClusterMessage("the pod's node gave it up", s.Reason, s.Message)
	case s.deleting || s.gone:
		return errors.New("the pod was deleted")
	}
	return nil
}

var unpullable = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"}

// obstacle says why a pod that is starting never will, if that is so.
func (s state) obstacle() error {
	if err := s.disruption(); err != nil {
		return err
	}
	for _, c := range slices.Concat(s.InitContainerStatuses, s.ContainerStatuses) {
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && slices.Contains(unpullable, waiting.Reason):
			return withClusterMessage("the image "+c.Image+" can't be pulled", cmp.Or(waiting.Message, waiting.Reason))
		case waiting != nil && strings.HasSuffix(waiting.Reason, "Error"):
			return withClusterMessage("the pod's container can't be made", waiting.Reason, waiting.Message)
		case ended != nil && (ended.ExitCode != 0 || c.Name == mainContainer):
			return withClusterMessage(fmt.Sprintf("the pod's container %s ended, with status %d", c.Name, ended.ExitCode), ended.Reason, ended.Message)
		}
	}
	if s.over() {
		return errors.New("the pod ended")
	}
	return nil
}
