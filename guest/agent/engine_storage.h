/*
 * An overlay cannot have its upper layer on another overlay, as the guest's root is. So the folders
 * in which container engines keep their layers are mounted straight from the private disk.
 */
#pragma once

/* Call at boot, in the new root. `disk` is the disk's top folder. A failure is only logged. */
void engine_storage_mount(int disk);
