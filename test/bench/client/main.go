// Command client times HTTPS by its own clock, and prints nanoseconds.
//
//	client URL N
//
// It gets URL once to connect, and then N times on that connection, and prints the median.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

func main() {
	n, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP2(os.Getenv("HTTP") == "2")
	protocols.SetHTTP1(!protocols.HTTP2())
	client := &http.Client{Transport: &http.Transport{Protocols: protocols}}
	buf := make([]byte, 256<<10)
	get := func(method string) time.Duration {
		began := time.Now()
		request, _ := http.NewRequest(method, os.Args[1], nil)
		reply, err := client.Do(request)
		if err != nil || reply.StatusCode != http.StatusOK {
			log.Fatal(reply, err)
		}
		defer reply.Body.Close()
		if _, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, reply.Body, buf); err != nil {
			log.Fatal(err)
		}
		return time.Since(began)
	}
	get(http.MethodOptions)
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = get(http.MethodGet)
	}
	slices.Sort(times)
	fmt.Println(times[n/2].Nanoseconds())
}
