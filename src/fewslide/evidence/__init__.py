"""What a lab shows a pathologist or a reviewer: comparisons, site shift, saliency and blinded ratings."""
