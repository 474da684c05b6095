// This is the main package of a module that isn't berm's.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/berm-sandbox/berm"
)

func main() {
	result, err := berm.Run(context.Background(), berm.Options{}, berm.Command{Args: []string{"sh", "-c", "printf $((6 * 7))"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s on %s\n", result.Stdout, result.Tier)
}
