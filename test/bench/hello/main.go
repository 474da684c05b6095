// Command hello is the benchmark's WebAssembly hello world.
package main

import "fmt"

func main() { fmt.Println("hello") }
