#!/bin/bash
calculate "$(cat factor)" '*' "$FACTOR" >answer
