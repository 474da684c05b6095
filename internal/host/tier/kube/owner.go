package kube

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// An ownerJob owns all of a server's pods. It is a Job that runs nothing, and whose deadline the server keeps
// moving. If that stops, the Job fails and is deleted, and the pods with it, with no controller of berm's.
type ownerJob struct {
	mu    sync.Mutex
	owner metav1.OwnerReference
	made  time.Time
}

func (a *ownerJob) reference() metav1.OwnerReference {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.owner
}

func randomName() string { return strings.ToLower(rand.Text()[:16]) }

// identity returns what tells a state folder's pods from other servers'. It is kept as a link's target, which is never half written.
func identity(home string) (string, error) {
	note := filepath.Join(home, "cluster-id")
	if err := os.Symlink(randomName(), note); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return os.Readlink(note)
}

func (c *Cluster) selector() string { return serverLabel + "=" + c.server }

// renew moves the deadline, or makes the Job if there is none. Only one may run at a time.
func (c *Cluster) renew(ctx context.Context) error {
	a, job := &c.owner, new(batchv1.Job)
	if a.owner.Name != "" {
		patch := fmt.Appendf(nil, `{"spec": {"activeDeadlineSeconds": %d}}`, seconds(time.Since(a.made)+c.Lease))
		err := c.batch.Patch(types.MergePatchType).Namespace(c.Namespace).Resource("jobs").Name(a.owner.Name).Body(patch).Do(ctx).Into(job)
		if err != nil && !apierrors.IsNotFound(err) {
			return failure("renew the lease", err)
		} else if err == nil && job.DeletionTimestamp == nil && len(job.Status.Conditions) == 0 {
			return nil
		}
	}
	job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "berm-server-" + randomName(), Labels: map[string]string{serverLabel: c.server}},
		Spec: batchv1.JobSpec{Parallelism: new(int32(0)), ActiveDeadlineSeconds: new(seconds(c.Lease)), TTLSecondsAfterFinished: new(int32(0)),
			Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
				Containers: []corev1.Container{{Name: "never-run", Image: c.Image}}}}}}
	made := time.Now()
	if err := c.in(c.batch, http.MethodPost, "jobs").Body(job).Do(ctx).Into(job); err != nil {
		return failure("make the Job that owns the pods", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owner, a.made = metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}, made
	return nil
}

func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// sweep deletes the state folder's anchors, whereupon the cluster deletes their pods.
func (c *Cluster) sweep(ctx context.Context) error {
	var jobs batchv1.JobList
	err := c.in(c.batch, http.MethodGet, "jobs").Param("labelSelector", c.selector()).Do(ctx).Into(&jobs)
	if err != nil {
		return failure("list Jobs in the namespace "+c.Namespace, err)
	}
	for _, job := range jobs.Items {
		err = errors.Join(err, c.remove(ctx, c.batch, "jobs", job.Name))
	}
	return err
}
